//! The languages, without an agent. The expected values are those of HTCondor 25, unless a test says otherwise.

mod classad;
mod submit;
