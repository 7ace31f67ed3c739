use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::fd::OwnedFd,
};

/// What a standard stream of a job is connected to.
#[derive(Debug)]
pub struct Stdio(Kind);

#[derive(Debug)]
enum Kind {
    Inherit,
    Null,
    Piped,
    Given(OwnedFd),
}

/// The job's end of a stream unless it inherits it, and ours if it is a pipe.
pub(crate) type Ends = (Option<OwnedFd>, Option<OwnedFd>);

impl Stdio {
    /// The same as this process's.
    pub fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// `/dev/null`.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// A new pipe, whose other end is in the [`Job`](crate::Job).
    pub fn piped() -> Self {
        Self(Kind::Piped)
    }

    pub(crate) fn open(&self, is_input: bool) -> io::Result<Ends> {
        Ok(match &self.0 {
            Kind::Inherit => (None, None),
            Kind::Null => (Some(File::options().read(is_input).write(!is_input).open("/dev/null")?.into()), None),
            Kind::Given(fd) => (Some(fd.try_clone()?), None),
            Kind::Piped => {
                let (reader, writer) = io::pipe()?;
                let (reader, writer) = (Some(reader.into()), Some(writer.into()));
                if is_input { (reader, writer) } else { (writer, reader) }
            }
        })
    }
}

macro_rules! given {
    ($($type:ty),*) => {$(
        impl From<$type> for Stdio {
            fn from(fd: $type) -> Self {
                Self(Kind::Given(fd.into()))
            }
        }
    )*};
}

given!(OwnedFd, File, PipeReader, PipeWriter);
