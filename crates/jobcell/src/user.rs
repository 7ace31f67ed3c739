//! Who a job runs as.

use std::{
    io::Read,
    os::fd::AsFd,
    process::{Command, Stdio},
};

use jobcell_core::{JobSpec, Text};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The kernel's `NGROUPS_MAX`.
const MOST_GROUPS: usize = 65_536;

/// A user and their groups, by number.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The user.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

impl Identity {
    /// Who `USER[:GROUP]` is on this host, with their `HOME`, `USER` and `LOGNAME`. Only root can ask.
    pub fn find(user: &str) -> Result<(Self, Vec<(Text, Text)>), Error> {
        let Account { identity, variables } = Account::find(user)?;
        Ok((identity.ok_or_else(|| Error::Refused("only root can run a job as a user".into()))?, variables))
    }

    /// Who made this connection to a Unix socket, according to the kernel.
    pub fn of_peer(socket: &impl AsFd) -> Result<Self, Error> {
        let (uid, gid) = jobcell_sys::peer_ids(socket).map_err(Error::io("identify a client"))?;
        let groups = [64, MOST_GROUPS].into_iter().map(|room| {
            let mut groups = vec![0; room];
            jobcell_sys::peer_groups(socket, &mut groups).map(|count| groups[..count].to_vec())
        });
        let groups = groups.flatten().next().ok_or_else(|| Error::Refused("cannot learn a client's groups".into()))?;
        Ok(Self { uid, gid, groups })
    }
}

/// What `--user` resolves to.
#[derive(Debug)]
pub struct Account {
    /// `None` if an ordinary user has named themselves.
    pub identity: Option<Identity>,
    /// `HOME`, `USER` and `LOGNAME`, if the user has an entry.
    pub variables: Vec<(Text, Text)>,
}

impl Account {
    /// The spec's user, unless it is for an image to say who that is.
    pub fn of(spec: &JobSpec) -> Result<Option<Self>, Error> {
        let mut account = spec.user.as_deref().filter(|_| spec.image.is_none()).map(Self::find).transpose()?;
        account.iter_mut().flat_map(|it| &mut it.identity).for_each(|it| it.groups.extend(&spec.prepared.groups));
        Ok(account)
    }

    /// Resolves `USER[:GROUP]`. The host's own programs are asked, since a static one cannot see LDAP or SSSD.
    pub fn find(text: &str) -> Result<Self, Error> {
        let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let unknown = |kind, name: &str| {
            let name = Text::new(name);
            Error::Invalid(format!("--user: there is no {kind} '{name}': give one that `getent` knows, or UID:GID"))
        };
        let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        // `getent` would cut such a number down to 32 bits, and may so arrive at root.
        let is_odd = |name: &str| {
            let digits = name.trim_start().trim_start_matches(['+', '-']);
            digits.bytes().all(|byte| byte.is_ascii_digit()) && id(name).is_none()
        };
        if let Some((kind, name)) =
            [("user", Some(user)), ("group", group)].into_iter().find(|it| it.1.is_some_and(is_odd))
        {
            return Err(unknown(kind, name.unwrap_or_default()));
        }
        let entry = ask("getent", "passwd", user);
        let fields: Vec<_> = entry.trim_end().split(':').collect();
        let (uid, own_gid, name, home) = match fields[..] {
            [name, _, uid, gid, _, home, ..] => (id(uid), id(gid), Some(name), Some(home)),
            _ => (id(user), id(user), None, None),
        };
        let uid = uid.ok_or_else(|| unknown("user", user))?;
        let gid = match group {
            Some(group) => id(group).or_else(|| ask("getent", "group", group).split(':').nth(2).and_then(id)),
            None => own_gid,
        };
        let gid = gid.ok_or_else(|| unknown("group", group.unwrap_or(user)))?;
        let variables = [("HOME", home), ("USER", name), ("LOGNAME", name)].into_iter();
        let variables = variables.filter_map(|(key, value)| Some((Text::new(key), Text::new(value?)))).collect();
        if geteuid().is_root() {
            let groups = name.filter(|_| group.is_none()).map(|name| ask("id", "-G", name)).unwrap_or_default();
            let groups = groups.split_whitespace().filter_map(id).collect();
            Ok(Self { identity: Some(Identity { uid, gid, groups }), variables })
        } else if (uid, gid) == (geteuid().as_raw(), getegid().as_raw()) {
            Ok(Self { identity: None, variables })
        } else {
            Err(Error::Invalid("--user: only root can run a job as someone else: use sudo, or leave it out".into()))
        }
    }
}

/// What a program prints about `name`; nothing if it knows nothing. Its status is not used: our caller may ignore SIGCHLD.
fn ask(program: &str, subject: &str, name: &str) -> String {
    let mut answer = Vec::new();
    let mut command = Command::new(program);
    command.args([subject, "--", name]).env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    if let Ok(mut child) = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn() {
        let _ = child.stdout.take().map(|mut output| output.read_to_end(&mut answer));
        let _ = child.wait();
    }
    String::from_utf8_lossy(&answer).into()
}
