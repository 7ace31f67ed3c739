//! From bytes to lines, and from lines to statements.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use super::Place;
use crate::words;

const LARGEST: u64 = 64 << 20;

fn decode(source: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(LARGEST + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > LARGEST {
        return Err("it is larger than 64 MiB: split it".into());
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    // A comment in another encoding does no harm.
    let is_garbled =
        |line: &str| line.contains(['\0', char::REPLACEMENT_CHARACTER]) && !line.trim_start().starts_with('#');
    match text.lines().position(is_garbled) {
        Some(at) => Err(format!("line {} is not UTF-8: save the file as that", at + 1)),
        None => Ok(text),
    }
}

/// A file's text, or that of standard input for `-`.
pub fn read(directory: &Path, name: &str) -> Result<String, String> {
    if name == "-" {
        return decode(io::stdin());
    }
    decode(File::open(directory.join(name)).map_err(|error| error.to_string())?)
}

/// What a command prints.
pub fn run(directory: &Path, command: &str) -> Result<String, String> {
    let words = match words::unwrap(command.trim())? {
        Some(inner) => words::split(&inner)?,
        None => command.split_ascii_whitespace().map(Into::into).collect(),
    };
    let (program, arguments) = words.split_first().ok_or("the command is missing")?;
    let child = Command::new(program).args(arguments).current_dir(directory).stdout(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| error.to_string())?;
    let text = child.stdout.take().map(decode).transpose();
    let status = child.wait().map_err(|error| error.to_string())?;
    text?.filter(|_| status.success()).ok_or_else(|| format!("it failed, with {status}"))
}

pub struct Lines<'a> {
    place: Place,
    rest: std::str::Lines<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(file: Arc<str>, text: &'a str) -> Self {
        Self { place: Place { file, line: 0 }, rest: text.lines() }
    }

    fn next_raw(&mut self) -> Option<&'a str> {
        self.place.line += 1;
        self.rest.next()
    }

    /// The next line that is neither blank nor a comment, with those that its backslashes join to it.
    pub fn next_logical(&mut self) -> Option<(Place, String)> {
        let mut line =
            std::iter::from_fn(|| self.next_raw()).map(str::trim).find(|it| !it.is_empty() && !it.starts_with('#'))?;
        let (place, mut whole) = (self.place.clone(), String::new());
        loop {
            let goes_on = line.strip_suffix('\\');
            whole += if line.starts_with('#') { "" } else { goes_on.unwrap_or(line) };
            match goes_on.and_then(|_| self.next_raw()) {
                Some(next) => line = next.trim(),
                None => return Some((place, whole)),
            }
        }
    }

    fn until_tag(&mut self, tag: &str) -> Option<String> {
        let mut lines = Vec::new();
        loop {
            match self.next_raw()?.trim() {
                line if line.strip_prefix('@') == Some(tag) => return Some(lines.join("\n")),
                line if line.starts_with('#') => {}
                line => lines.push(line),
            }
        }
    }

    fn until_parenthesis(&mut self, first: &str) -> Option<String> {
        let mut body = first.to_owned();
        loop {
            match self.next_logical()?.1 {
                line if line.starts_with(')') => return Some(body),
                line => body.extend(["\n", &line]),
            }
        }
    }
}

pub enum Statement<'a> {
    Assign(&'a str, Cow<'a, str>),
    /// `if`, `elif`, `else` or `endif`, and what follows it.
    Condition(&'static str, &'a str),
    /// What follows `queue`, and apart from it a list that takes several lines.
    Queue(&'a str, Option<String>),
    /// The words before a colon, in lower case, and what follows it.
    Directive(String, &'a str),
}

/// What follows a line's first word, if that is `word` and is not being assigned to.
pub fn after<'a>(line: &'a str, word: &str) -> Option<&'a str> {
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some(rest.trim()).filter(|rest| first.eq_ignore_ascii_case(word) && !rest.starts_with('='))
}

impl<'a> Statement<'a> {
    /// Takes from `more` the lines that belong to it.
    pub fn read(line: &'a str, more: &mut Lines) -> Result<Self, String> {
        if let Some((word, test)) =
            ["if", "elif", "else", "endif"].into_iter().find_map(|it| Some((it, after(line, it)?)))
        {
            return Ok(Self::Condition(word, test));
        }
        if let Some(rest) = after(line, "queue") {
            let Some((head, first)) = rest.rsplit_once('(').filter(|(_, first)| !first.contains(')')) else {
                return Ok(Self::Queue(rest, None));
            };
            let body =
                more.until_parenthesis(first).ok_or("the list is not closed: end it with ) on a line of its own")?;
            return Ok(Self::Queue(head, Some(body)));
        }
        let malformed = || {
            "this line is neither `name = value` nor `queue`: is a = missing, or a \\ on the line before?".to_owned()
        };
        let at = line.find(['=', ':']).ok_or_else(malformed)?;
        let (name, value) = (line[..at].trim(), line[at + 1..].trim());
        if line[at..].starts_with(':') {
            let words = name.to_ascii_lowercase().split_ascii_whitespace().collect::<Vec<_>>().join(" ");
            let is_known =
                ["include", "use", "error", "warning"].contains(&words.split(' ').next().unwrap_or_default());
            return if is_known { Ok(Self::Directive(words, value)) } else { Err(malformed()) };
        }
        let (name, value) = match name.strip_suffix('@') {
            Some(name) => {
                (name.trim(), more.until_tag(value).ok_or(format!("no line `@{value}` ends this value"))?.into())
            }
            None => (name, value.into()),
        };
        if name.is_empty() || name.contains(char::is_whitespace) {
            Err(malformed())
        } else {
            Ok(Self::Assign(name, value))
        }
    }
}
