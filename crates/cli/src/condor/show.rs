//! The formats for scripts: `-af`, `-format`, `-long` and `-json`.

use std::io::{IsTerminal, Write};

use jobcell::Text;
use jobcell_condor::{
    classad::{Ad, Dialect, Expr, Value},
    printf,
};

use crate::{
    Result,
    arguments::{Arguments, expression, is},
    tables,
};

#[derive(Default)]
pub struct Format {
    /// Those of `-af`, each as it was written.
    columns: Vec<(String, Expr)>,
    /// The letters after `-af:`.
    options: String,
    formats: Vec<(String, Expr)>,
    long: bool,
    json: bool,
    attributes: Vec<String>,
    /// The ads so far.
    count: usize,
}

fn json(ad: &Ad) -> serde_json::Value {
    let value = |expr: &Expr| match expr.literal() {
        Some(value) if *value != Value::Error => serde_json::json!(value),
        _ => format!("/Expr({})/", expr.show(Dialect::Old)).into(),
    };
    ad.iter().map(|(name, expr)| (name, value(expr))).collect()
}

/// A job's text may not steer a terminal.
fn harmless(text: String) -> String {
    if text.contains(char::is_control) && std::io::stdout().is_terminal() { Text::new(text).to_string() } else { text }
}

impl Format {
    /// Takes a word of the command line, if it is about this.
    pub fn take(&mut self, word: &str, arguments: &mut Arguments) -> Result<bool> {
        if is(word, "af") || is(word, "autof|ormat") {
            self.options += word.split_once(':').map_or("", |(_, options)| options);
            let texts: Vec<_> = std::iter::from_fn(|| arguments.operand()).collect();
            texts.first().ok_or("-af needs attributes or expressions after it")?;
            texts.into_iter().try_for_each(|text| expression(&text).map(|expr| self.columns.push((text, expr))))?;
        } else if is(word, "f|ormat") {
            let format = arguments.value(word)?.replace("\\n", "\n").replace("\\t", "\t");
            self.formats.push((format, expression(&arguments.value(word)?)?));
        } else if is(word, "at|tributes") {
            self.attributes.extend(arguments.value(word)?.split([',', ' ']).map(Into::into));
        } else if is(word, "l|ong") {
            self.long = true;
        } else if is(word, "js|on") {
            self.json = true;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn is_given(&self) -> bool {
        self.long || self.json || !self.columns.is_empty() || !self.formats.is_empty()
    }

    fn row(&self, id: impl FnOnce() -> String, cell: impl Fn(&str, &Expr) -> String) -> String {
        let has = |option| self.options.contains(option);
        let between =
            [('n', "\n"), ('t', "\t")].into_iter().find(|(option, _)| has(*option)).map_or(" ", |(_, between)| between);
        let cells: Vec<_> =
            has('j').then(id).into_iter().chain(self.columns.iter().map(|(text, expr)| cell(text, expr))).collect();
        let row = cells.join(&format!("{}{between}", if has(',') { "," } else { "" }));
        format!("{}{row}\n", if has('g') { "\n" } else { "" })
    }

    pub fn print(&mut self, out: &mut impl Write, ad: &Ad) -> Result {
        let has = |option| self.options.contains(option);
        if self.long || self.json {
            let is_wanted = |name: &str| {
                self.attributes.is_empty() || self.attributes.iter().any(|it| it.eq_ignore_ascii_case(name))
            };
            let ad: Ad =
                ad.iter().filter(|(name, _)| is_wanted(name)).map(|(name, expr)| (name.into(), expr.clone())).collect();
            match (self.json, self.count) {
                (false, _) => writeln!(out, "{ad}")?,
                (true, count) => writeln!(out, "{}\n{:#}", if count == 0 { "[" } else { "," }, json(&ad))?,
            }
        }
        for (format, value) in self.formats.iter().map(|(format, expr)| (format, ad.eval(expr))) {
            if value != Value::Undefined || format.to_lowercase().contains("%v") {
                let value = value.str().map_or(value.clone(), |text| harmless(text.into()).into());
                out.write_all(printf::format(format, &value).unwrap_or_default().as_bytes())?;
            }
        }
        if !self.columns.is_empty() {
            if self.count == 0 && has('h') {
                out.write_all(self.row(|| "ID".into(), |text, _| text.into()).as_bytes())?;
            }
            let cell = |text: &str, expr: &Expr| {
                let value = match () {
                    () if has('r') => ad.get(text).unwrap_or(expr).show(Dialect::Old).to_string(),
                    () if has('V') => ad.eval(expr).show(Dialect::Old).to_string(),
                    () => harmless(ad.eval(expr).to_text()),
                };
                if has('l') { format!("{text} = {value}") } else { value }
            };
            out.write_all(self.row(|| tables::id(ad), cell).as_bytes())?;
        }
        self.count += 1;
        Ok(())
    }

    pub fn finish(&self, out: &mut impl Write) -> Result {
        Ok(out.write_all(if self.json && self.count > 0 { b"]\n" } else { b"" })?)
    }
}
