//! Which devices a job may open: lines for the controller of v1, or a program for v2.

use super::{Blueprint, Roles, Site, Version, blueprint::Setting};

/// A device, or all of one driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceRule {
    pub is_block: bool,
    pub major: u32,
    pub minor: Option<u32>,
    pub read_only: bool,
}

const fn character(major: u32, minor: Option<u32>) -> DeviceRule {
    DeviceRule { is_block: false, major, minor, read_only: false }
}

/// `null`, `zero`, `full`, `random`, `urandom`, `tty`, `ptmx` and the pseudo-terminals.
const HARMLESS: [DeviceRule; 8] = [
    character(1, Some(3)),
    character(1, Some(5)),
    character(1, Some(7)),
    character(1, Some(8)),
    character(1, Some(9)),
    character(5, Some(0)),
    character(5, Some(2)),
    character(136, None),
];

impl Blueprint {
    /// Lets the job use the harmless devices and `allowed`. Given `denied`, it may also use all that are not in that.
    pub fn limit_devices(&mut self, site: &Site, allowed: &[DeviceRule], denied: Option<&[DeviceRule]>) {
        let Some((index, place)) = self.places.iter().find(|(_, place)| place.roles.contains(Roles::DEVICES)) else {
            return;
        };
        // Under a v1 parent with a list of its own, denying a device does not take it out of an entry with a wildcard.
        let can_deny = || site.parents[*index].read(c"devices.list", |list| list.starts_with(b"a ")) == Ok(true);
        let denied = denied.filter(|_| place.version == Version::V2 || can_deny());
        let rules = denied.map_or_else(|| [&HARMLESS, allowed].concat(), Vec::from);
        if place.version == Version::V2 {
            self.device_filter = program(&rules, denied.is_none());
            return;
        }
        let setting = |file, value| Setting { role: Roles::DEVICES, file, value };
        self.settings.extend(denied.is_none().then(|| setting("devices.deny", "a".into())));
        self.settings.extend(rules.iter().map(|DeviceRule { is_block, major, minor, read_only }| {
            let (kind, access) = (if *is_block { 'b' } else { 'c' }, if *read_only { "r" } else { "rwm" });
            let minor = minor.map_or("*".into(), |minor| minor.to_string());
            let file = if denied.is_some() { "devices.deny" } else { "devices.allow" };
            setting(file, format!("{kind} {major}:{minor} {access}"))
        }));
    }
}

/// eBPF that answers `listed` for what a rule covers, and the opposite for the rest.
fn program(rules: &[DeviceRule], listed: bool) -> Vec<u64> {
    const LOAD: u8 = 0x61;
    const SET: u8 = 0xb7;
    const SKIP_IF_OTHER: u8 = 0x55;
    const SKIP_IF_ANY_BIT: u8 = 0x45;
    const EXIT: u8 = 0x95;
    // In the first word of the context: the kind of device, and above it the access.
    const BLOCK: u32 = 1;
    const CHARACTER: u32 = 2;
    const MAKE_OR_WRITE: u32 = (1 | 4) << 16;
    let [result, context, request, major, minor] = [0u8, 1, 2, 3, 4];
    let op = |code: u8, to: u8, from: u8, offset: usize, value: u32| {
        u64::from(code) | u64::from(from << 4 | to) << 8 | (offset as u64) << 16 | u64::from(value) << 32
    };
    let answer = |allowed: bool| [op(SET, result, 0, 0, allowed.into()), op(EXIT, 0, 0, 0, 0)];

    let mut program = Vec::new();
    for rule in rules {
        // Loading afresh keeps the verifier from following each combination of what the tests have shown.
        program.extend([(request, 0), (major, 4), (minor, 8)].map(|(to, offset)| op(LOAD, to, context, offset, 0)));
        let excluded = if rule.is_block { CHARACTER } else { BLOCK } | if rule.read_only { MAKE_OR_WRITE } else { 0 };
        let mut tests = vec![(SKIP_IF_ANY_BIT, request, excluded), (SKIP_IF_OTHER, major, rule.major)];
        tests.extend(rule.minor.map(|number| (SKIP_IF_OTHER, minor, number)));
        let left = (0..tests.len()).rev();
        program.extend(tests.iter().zip(left).map(|((code, to, value), left)| op(*code, *to, 0, left + 2, *value)));
        program.extend(answer(listed));
    }
    program.extend(answer(!listed));
    program
}
