//! The sandbox's seccomp program.
//!
//! It finds a call by binary search over runs of numbers with one fate. That keeps it short, which matters since the
//! kernel compiles it, and runs it for every number, at each launch.

use jobcell_sys::{
    Instruction,
    calls::{self, Sysno},
};
use rustix::{io::Errno, net::AddressFamily};

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const IF_EQUAL: u16 = 0x15;
const IF_AT_LEAST: u16 = 0x35;
const IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

const ALLOW: u32 = 0x7fff_0000;
const FAIL: u32 = 0x0005_0000;
const KILL: u32 = 0x8000_0000;

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

/// Denied calls from this one on seem not to exist, so that programs fall back on the older ones. That is needed for
/// `clone3` and `openat2`, whose arguments a filter cannot see.
const FIRST_MODERN: u32 = Sysno::pidfd_send_signal as u32;
const SET_ID: u32 = 0o6000;

/// An instruction, counted from the end of the program.
type Label = usize;

/// A program that is written from its end, so that each jump's target exists before the jump.
#[derive(Default)]
struct Backwards(Vec<Instruction>);

impl Backwards {
    /// Goes on with the instruction that was written last.
    fn plain(&mut self, code: u16, value: u32) -> Label {
        self.0.push(Instruction { code, skip: [0; 2], value });
        self.0.len() - 1
    }

    fn jump(&mut self, code: u16, value: u32, then: Label, otherwise: Label) -> Label {
        let skip = [then, otherwise].map(|to| u8::try_from(self.0.len() - to - 1).expect("the program is short"));
        self.0.push(Instruction { code, skip, value });
        self.0.len() - 1
    }

    /// Loads the lower half of an argument: all that the kernel reads of those that are checked here.
    fn argument(&mut self, index: u32) -> Label {
        self.plain(LOAD, 16 + 8 * index)
    }

    fn if_any_bit(&mut self, argument: u32, bits: u32, then: Label, otherwise: Label) -> Label {
        self.jump(IF_ANY_BIT, bits, then, otherwise);
        self.argument(argument)
    }

    fn cases(&mut self, cases: &[(u32, Label)], otherwise: Label) -> Label {
        cases.iter().fold(otherwise, |next, (value, then)| self.jump(IF_EQUAL, *value, *then, next))
    }

    fn switch(&mut self, argument: u32, cases: &[(u32, Label)], otherwise: Label) -> Label {
        self.cases(cases, otherwise);
        self.argument(argument)
    }

    /// Each of `runs` is the first number of a run, and where it goes.
    fn search(&mut self, runs: &[(u32, Label)]) -> Label {
        match runs.split_at(runs.len() / 2) {
            ([], only) => only[0].1,
            (lower, upper) => {
                let (above, below) = (self.search(upper), self.search(lower));
                self.jump(IF_AT_LEAST, upper[0].0, above, below)
            }
        }
    }
}

/// With `unix_sockets`, the job may make those that can connect to others.
pub fn compile(unix_sockets: bool) -> Vec<Instruction> {
    let mut program = Backwards::default();
    let fail = |errno: Errno| FAIL | errno.raw_os_error() as u32;
    let [allow, deny, absent, kill] =
        [ALLOW, fail(Errno::PERM), fail(Errno::NOSYS), KILL].map(|action| program.plain(RETURN, action));

    let mut fates = [absent; 512];
    fates[..FIRST_MODERN as usize].fill(deny);
    let free = calls::FREE.into_iter().flatten().map(|call| (*call, allow));
    free.chain(checked(&mut program, allow, deny, unix_sockets)).for_each(|(call, fate)| fates[call as usize] = fate);
    let mut runs: Vec<_> = (0..).zip(fates).collect();
    runs.dedup_by_key(|(_, fate)| *fate);

    program.search(&runs);
    let native = program.plain(LOAD, NUMBER);
    program.jump(IF_EQUAL, calls::ARCHITECTURE, native, kill);
    program.plain(LOAD, ARCHITECTURE);
    program.0.reverse();
    program.0
}

/// The calls whose fate depends on their arguments.
fn checked(program: &mut Backwards, allow: Label, deny: Label, unix_sockets: bool) -> Vec<(Sysno, Label)> {
    // A set-ID file in a volume would give the job's user to anyone on the host.
    let modes = [1, 2, 3].map(|argument| program.if_any_bit(argument, SET_ID, deny, allow));
    let mode = |argument: u32| modes[argument as usize - 1];
    let mut checks: Vec<_> = calls::MODE_SETTERS.iter().map(|(call, argument)| (*call, mode(*argument))).collect();
    for (call, flags) in calls::OPENERS {
        checks.push((*call, program.if_any_bit(*flags, calls::CREATING, mode(flags + 1), allow)));
    }

    let namespaces = program.if_any_bit(0, calls::NEW_NAMESPACE, deny, allow);
    checks.extend([(Sysno::clone, namespaces), (Sysno::unshare, namespaces)]);
    // Process 1 is the keeper.
    checks.push((Sysno::prlimit64, program.switch(0, &[(1, deny)], allow)));
    // Linux, without address randomisation as debuggers want it, and the query.
    checks.push((Sysno::personality, program.switch(0, &[0, 0x4_0000, !0].map(|it| (it, allow)), deny)));

    // Requests of the types K and V control a virtual console, and can redefine its keys.
    program.cases(&[b'K', b'V'].map(|kind| (u32::from(kind) << 8, deny)), allow);
    let console = program.plain(AND, !0xff);
    checks.push((Sysno::ioctl, program.switch(1, &calls::TYPING.map(|request| (request, deny)), console)));

    // The default protocol, ICMP, TCP, UDP and ICMPv6; of netlink, the one that lists addresses.
    let internet = program.switch(2, &[0, 1, 6, 17, 58].map(|protocol| (protocol, allow)), deny);
    let netlink = program.switch(2, &[(0, allow)], deny);
    let unix = if unix_sockets { allow } else { deny };
    let [local, inet, inet6, kernel] =
        [AddressFamily::UNIX, AddressFamily::INET, AddressFamily::INET6, AddressFamily::NETLINK]
            .map(|family| u32::from(family.as_raw()));
    let families = [(local, unix), (inet, internet), (inet6, internet), (kernel, netlink)];
    checks.push((Sysno::socket, program.switch(0, &families, deny)));
    // Half of a pair of datagram sockets can send to any other. Their types, 2 and 3, are those with this bit.
    let pair = program.if_any_bit(1, 2, unix, allow);
    checks.push((Sysno::socketpair, program.switch(0, &[(local, pair)], deny)));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[Instruction], architecture: u32, number: u32) -> u32 {
        let (mut at, mut register) = (0, 0);
        loop {
            let Instruction { code, skip, value } = program[at];
            let jump = |holds: bool| usize::from(skip[usize::from(!holds)]);
            at += 1;
            match (code, value) {
                (LOAD, NUMBER) => register = number,
                (LOAD, ARCHITECTURE) => register = architecture,
                (LOAD, _) => register = 0,
                (AND, _) => register &= value,
                (IF_EQUAL, _) => at += jump(register == value),
                (IF_AT_LEAST, _) => at += jump(register >= value),
                (IF_ANY_BIT, _) => at += jump(register & value != 0),
                _ => return value,
            }
        }
    }

    #[test]
    fn only_listed_calls_are_allowed() {
        for program in [false, true].map(compile) {
            let harmless_with_zeros = checked(&mut Backwards(program.clone()), 100, 100, false).into_iter();
            let listed = calls::FREE.concat().into_iter().chain(harmless_with_zeros.map(|(call, _)| call));
            let listed: Vec<_> = listed.filter(|call| !matches!(call, Sysno::socket | Sysno::socketpair)).collect();
            for number in (0..2000).chain([0x4000_0001, u32::MAX]) {
                let is_listed = listed.iter().any(|call| *call as u32 == number);
                assert_eq!(run(&program, calls::ARCHITECTURE, number) == ALLOW, is_listed, "call {number}");
                assert_eq!(run(&program, 0x4000_0003, number), KILL);
            }
        }
    }
}
