//! The files that `submit` reads.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use jobcell::{Size, Text};
use jobcell_agent::api::{Code, Operation, Problem, Submission};

/// A job or task file takes many times its size in memory while it is read.
const LARGEST_FILE: Size = Size::mib(4);

pub fn invalid(path: &Path, why: impl std::fmt::Display) -> Problem {
    let name = if path == "-" { "standard input".as_ref() } else { path };
    Code::Invalid.because(format_args!("{}: {why}", name.display()))
}

/// A file's bytes. If it begins with a byte order mark, they are its text as UTF-8.
fn read(path: &Path, most: Size) -> Result<Vec<u8>, Problem> {
    let too_large = || invalid(path, format_args!("it is larger than {most}: split it"));
    if path != "-" && path.metadata().is_ok_and(|file| file.len() > most.bytes()) {
        return Err(too_large());
    }
    let load = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(most.bytes() + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = load().map_err(|error| invalid(path, error))?;
    if bytes.len() as u64 > most.bytes() {
        return Err(too_large());
    }
    Ok(match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode(&bytes).0.into_owned().into_bytes(),
        None => bytes,
    })
}

/// The lines of `--each`, without blank ones.
pub fn lines(path: &Path, null: bool) -> Result<Vec<Text>, Problem> {
    let bytes = read(path, Size::from_bytes(Submission::MOST_BYTES as u64))?;
    if !null && bytes.contains(&0) {
        return Err(invalid(path, "it holds NUL bytes: give --null if they end its lines, or save it as UTF-8"));
    }
    let end = if null {
        0
    } else if bytes.contains(&b'\n') {
        b'\n'
    } else {
        b'\r'
    };
    let is_blank = |line: &[u8]| if null { line.is_empty() } else { line.trim_ascii().is_empty() };
    let lines = bytes.split(|byte| *byte == end).map(|mut line| {
        while !null && let [rest @ .., b'\r'] = line {
            line = rest;
        }
        line
    });
    let lines = lines.filter(|line| !is_blank(line));
    if lines.clone().nth(Submission::MOST_LINES).is_some() {
        return Err(invalid(path, format_args!("it has more than {} lines: split it", Submission::MOST_LINES)));
    }
    if let Some(padded) = lines.clone().find(|line| !null && line.trim_ascii() != *line) {
        let padded = Text::show(&padded[..padded.len().min(200)]);
        jobcell_cli::say(format_args!("the line '{padded}' begins or ends with white space, which is kept"));
    }
    Ok(lines.map(|line| Text::new(OsStr::from_bytes(line))).collect())
}

pub fn text(path: &Path) -> Result<String, Problem> {
    String::from_utf8(read(path, LARGEST_FILE)?).map_err(|_| invalid(path, "it is not UTF-8: save it as that"))
}

/// The job of `--file`. A JSON object begins with a brace, which no TOML file does.
pub fn job(path: &Path) -> Result<Submission, Problem> {
    let text = text(path)?;
    if text.trim_start().starts_with('{') || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        return serde_json::from_str(&text).map_err(|error| invalid(path, error));
    }
    toml::from_str(&text).map_err(|error| {
        let line = error.span().filter(|span| span.start > 0).map(|span| text[..span.start].matches('\n').count() + 1);
        let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
        invalid(path, format_args!("{}{place}", error.message()))
    })
}
