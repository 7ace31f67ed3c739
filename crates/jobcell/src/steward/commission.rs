//! What a steward is started with: one argument, the number of a file that holds its commission in JSON.

use std::{
    borrow::Cow,
    ffi::CString,
    fs::File,
    io::{Read, Seek, Write},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use jobcell_core::{JobSpec, Prepared, Text, verdict::OWN_FAILURE};
use jobcell_sys::{Child, Mapping, Strings, signals::Set};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{FdFlags, fcntl_setfd},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    cgroup::Place,
    plan::{Order, Owner, c_path, joined},
    pool::Logs,
    record::Record,
    user::Identity,
};

/// What a job has from its pool.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lodging {
    pub places: Vec<Place>,
    pub logs: Logs,
    pub listener: RawFd,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Commission<'a> {
    /// The steward's must be the same, since the rest of this may change with it.
    version: Cow<'a, str>,
    pub(super) spec: Cow<'a, JobSpec>,
    /// Which a spec's JSON leaves out.
    prepared: Prepared,
    pub(super) owner: Owner,
    pub(super) namespaces: bool,
    pub(super) signal_mask: u64,
    pub(super) submitter: Option<Identity>,
    pub(super) record: Option<Record>,
    pub(super) clients: Vec<RawFd>,
    pub(super) stdio: [Option<RawFd>; 3],
    pub lodging: Option<Lodging>,
}

impl<'a> Commission<'a> {
    /// The descriptors must stay open until the steward has been started.
    pub fn new(
        order: &Order<'a>,
        record: Option<&Record>,
        clients: &[BorrowedFd],
        stdio: [Option<BorrowedFd>; 3],
    ) -> Self {
        let mut spec = Cow::Borrowed(order.spec);
        // The steward's own environment is the pool's.
        if let Some(inherited) = order.inherited {
            spec.to_mut().inherit(inherited.iter().map(|(name, value)| (Text::new(name), Text::new(value))).collect());
        }
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            spec,
            prepared: order.spec.prepared.clone(),
            owner: order.owner,
            namespaces: order.namespaces,
            signal_mask: order.signal_mask.into(),
            submitter: order.submitter.cloned(),
            record: record.cloned(),
            clients: clients.iter().map(AsRawFd::as_raw_fd).collect(),
            stdio: stdio.map(|fd| fd.as_ref().map(AsRawFd::as_raw_fd)),
            lodging: None,
        }
    }

    /// Reads the one in the inherited file of this number.
    pub(super) fn read(number: RawFd) -> Result<Self, Error> {
        let mut json = Vec::new();
        let read = inherit(number).and_then(|file| File::from(file).read_to_end(&mut json));
        read.map_err(Error::io("read the steward's commission"))?;
        let commission = serde_json::from_slice(&json).ok().filter(|it: &Self| it.version == env!("CARGO_PKG_VERSION"));
        let mut commission = commission
            .ok_or_else(|| Error::Refused("jobcell-steward is of another version: install it again".into()))?;
        commission.spec.to_mut().prepared = std::mem::take(&mut commission.prepared);
        Ok(commission)
    }
}

/// Takes over a descriptor that the commission names, and keeps it from the job.
#[expect(unsafe_code)]
pub(super) fn inherit(number: RawFd) -> std::io::Result<OwnedFd> {
    std::fs::symlink_metadata(format!("/proc/self/fd/{number}"))?;
    // SAFETY: it is open, and a commission names each descriptor once, for the steward alone.
    let fd = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// All that it takes to execute a steward, without allocating.
#[derive(Debug)]
pub struct Summons {
    program: CString,
    args: Vec<u8>,
    env: Vec<u8>,
    table: Mapping,
    passed: Vec<RawFd>,
    /// Only until the process has its own copy.
    file: Option<File>,
}

impl Summons {
    pub fn new(commission: &Commission) -> Result<Self, Error> {
        let program = c_path(super::program()?)?;
        let variable = |(name, value)| Text([name, "=".into(), value].into_iter().collect());
        let env: Vec<_> = std::env::vars_os().map(variable).collect();
        let prepare = || -> std::io::Result<_> {
            let mut file = File::from(memfd_create(c"commission", MemfdFlags::CLOEXEC)?);
            file.write_all(&serde_json::to_vec(commission)?).and_then(|()| file.rewind())?;
            Ok((file, Mapping::new((env.len() + 4) * size_of::<usize>())?))
        };
        let (file, table) = prepare().map_err(Error::io("write the steward's commission"))?;
        let Commission { clients, stdio, lodging, .. } = commission;
        let passed = clients.iter().chain(stdio.iter().flatten()).chain(lodging.as_ref().map(|it| &it.listener));
        Ok(Self {
            program,
            args: joined(&[Text::new(super::PROGRAM), Text::new(file.as_raw_fd().to_string())]),
            env: joined(&env),
            table,
            passed: passed.copied().chain([file.as_raw_fd()]).collect(),
            file: Some(file),
        })
    }

    /// Becomes the steward, with all signals still blocked. It allocates nothing.
    #[expect(unsafe_code)]
    pub fn obey(&self) -> u8 {
        for number in &self.passed {
            // SAFETY: they were open when this process was made, and it has closed nothing.
            let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(*number) }, FdFlags::empty());
        }
        jobcell_sys::exec(&self.program, Strings(&self.args), Strings(&self.env), self.table.words());
        OWN_FAILURE
    }

    #[expect(unsafe_code)]
    pub fn spawn(mut self) -> rustix::io::Result<Child<Self>> {
        let (_file, mask) = (self.file.take(), Set::ALL.block());
        // SAFETY: signals are blocked, `obey` keeps the rules, and what is shared holds no descriptor.
        let process = unsafe { Child::spawn(self, &(), |summons, ()| summons.obey(), false, true) };
        mask.mask();
        process
    }
}
