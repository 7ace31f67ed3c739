//! This machine's ad.

use std::{fs, sync::LazyLock};

use crate::classad::Ad;

/// This machine's name.
pub static HOST: LazyLock<String> = LazyLock::new(|| read("/proc/sys/kernel/hostname").trim().into());

/// The agent's variable that says what holds for each GPU, as `Name = value; ...`.
pub(crate) const GPU_VARIABLE: &str = "JOBCELL_GPU_AD";
/// Comes before those names in the machine's ad.
pub(crate) const GPU_PREFIX: &str = "GPUs_";

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The levels of x86-64, each with a flag that the one before lacks.
const LEVELS: [(&str, &str); 4] =
    [("x86_64-v4", "avx512dq"), ("x86_64-v3", "avx2"), ("x86_64-v2", "sse4_2"), ("x86_64-v1", "sse2")];

/// The ad of a machine that gives this much to jobs.
pub fn ad(cpus: f64, memory_bytes: u64, disk_bytes: u64, gpus: u64) -> Ad {
    let mut ad = Ad::default();
    let amounts =
        [("Cpus", cpus.ceil() as u64), ("Memory", memory_bytes >> 20), ("Disk", disk_bytes >> 10), ("GPUs", gpus)];
    for (name, amount) in amounts {
        ["", "Total", "TotalSlot", "Detected"].iter().for_each(|kind| ad.set(&format!("{kind}{name}"), amount as i64));
    }
    ["Machine", "FileSystemDomain", "UidDomain"].iter().for_each(|name| ad.set(name, HOST.as_str()));
    ad.set("Name", format!("slot1@{}", *HOST));
    ad.set("MyType", "Machine");
    ad.set("SlotID", 1);
    ad.set("CondorVersion", crate::banner());
    ad.set("OpSys", "LINUX");
    ad.set("Arch", std::env::consts::ARCH.replace("x86_64", "X86_64"));
    for ability in
        ["FileTransfer", "Container", "Docker", "DockerURL", "IOProxy", "JobTransferPlugins", "SelfCheckpointTransfers"]
    {
        ad.set(&format!("Has{ability}"), true);
    }

    let fetchers = std::env::vars_os()
        .filter_map(|(name, _)| Some(name.to_str()?.strip_prefix("JOBCELL_FETCHER_")?.to_ascii_lowercase()));
    let schemes: Vec<_> = ["file", "ftp", "http", "https"].map(String::from).into_iter().chain(fetchers).collect();
    ad.set("HasFileTransferPluginMethods", schemes.join(","));
    crate::hooks::advertise(&mut ad);
    let gpu = Ad::from_lines(&std::env::var(GPU_VARIABLE).unwrap_or_default().replace(';', "\n"));
    gpu.iter().for_each(|(name, value)| ad.set(&format!("{GPU_PREFIX}{name}"), value.clone()));

    let release = read("/etc/os-release");
    let field = |name| release.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim_matches('"');
    let system = field("NAME=").replace("Red Hat", "RedHat").split(' ').next().unwrap_or_default().to_owned();
    let major: i64 = field("VERSION_ID=").split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
    ad.set("OpSysAndVer", format!("{system}{major}"));
    ["OpSysName", "OpSysShortName"].iter().for_each(|name| ad.set(name, system.as_str()));
    ad.set("OpSysLongName", field("PRETTY_NAME="));
    ad.set("OpSysMajorVer", major);

    let processors = read("/proc/cpuinfo");
    let flags: Vec<_> =
        processors.lines().find(|line| line.starts_with("flags")).unwrap_or_default().split(' ').collect();
    for flag in flags.iter().filter(|flag| ["avx", "sse4", "ssse3"].iter().any(|start| flag.starts_with(start))) {
        ad.set(&format!("has_{flag}"), true);
    }
    LEVELS.iter().find(|(_, flag)| flags.contains(flag)).into_iter().for_each(|(level, _)| ad.set("Microarch", *level));
    ad
}
