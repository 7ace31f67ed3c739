//! The `resolv.conf` of a job that is given name servers, or a network of its own.

use std::{
    fs::{self, Permissions},
    io,
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// The host's, and the one in which systemd-resolved lists the servers behind its own on loopback.
const HOSTS_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

/// Writes the host's, with each keyword that has values in `given`, such as `nameserver` or `search`, replaced. A job
/// with an `own_network` gets none of the host's servers on loopback.
pub fn write(file: &Path, given: &[(&str, Vec<&str>)], own_network: bool) -> io::Result<()> {
    let is_reachable = |line: &&str| !own_network || !server(line).is_some_and(|address| address.is_loopback());
    let texts = HOSTS_FILES.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned());
    let [own, behind] = texts.each_ref().map(|text| Vec::from_iter(text.lines().filter(is_reachable)));
    let serves = !own_network || own.iter().any(|line| server(line).is_some());
    let mut lines =
        Vec::from_iter(if serves || behind.is_empty() { own } else { behind }.into_iter().map(String::from));
    for (keyword, values) in given {
        let words = Vec::from_iter(values.iter().flat_map(|value| value.split_whitespace()));
        if !words.is_empty() {
            lines.retain(|line| !line.starts_with(keyword));
            let on_one_line = if *keyword == "nameserver" { 1 } else { words.len() };
            lines.extend(words.chunks(on_one_line).map(|words| format!("{keyword} {}", words.join(" "))));
        }
    }
    fs::write(file, lines.join("\n") + "\n").and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o644)))
}

fn server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()
}
