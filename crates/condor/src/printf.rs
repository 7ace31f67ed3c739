//! C's `printf`, for one value: `$INT(n,%04d)` and `condor_q -format`.

use crate::classad::{Dialect, Value};

/// The greatest width or precision.
const WIDEST: usize = 999;

/// `%.*e`.
pub(crate) fn exponential(real: f64, precision: usize) -> String {
    let text = format!("{real:.precision$e}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// `%.*g`.
pub(crate) fn general(real: f64, precision: usize) -> String {
    let decimals = precision.saturating_sub(1);
    let trim = |digits: &str| {
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }.to_owned()
    };
    let text = exponential(real, decimals);
    let Some((digits, written)) = text.split_once('e') else { return text };
    match written.parse::<isize>() {
        Ok(power) if (-4..=decimals as isize).contains(&power) => {
            trim(&format!("{real:.*}", decimals.saturating_add_signed(-power)))
        }
        _ => format!("{}e{written}", trim(digits)),
    }
}

/// Puts `value` in the place of the conversion in `format`. `None` if the two do not suit each other, or if there is a
/// second conversion, for which C would have no value.
pub fn format(format: &str, value: &Value) -> Option<String> {
    let (mut result, mut rest, mut is_used) = (String::new(), format, false);
    while let Some((before, after)) = rest.split_once('%') {
        let end = after.find(|c: char| !"-+ #.0123456789lh".contains(c))?;
        let kind = after[end..].chars().next()?;
        if kind != '%' && std::mem::replace(&mut is_used, true) {
            return None;
        }
        result += before;
        result += &convert(after[..end].trim_end_matches(['l', 'h']), kind, value)?;
        rest = &after[end + kind.len_utf8()..];
    }
    Some(result + rest)
}

fn convert(options: &str, kind: char, value: &Value) -> Option<String> {
    let sizes = options.trim_start_matches(['-', '+', ' ', '#', '0']);
    let has = |flag| options[..options.len() - sizes.len()].contains(flag);
    let size = |text: &str| if text.is_empty() { Some(0) } else { text.parse().ok().filter(|size| *size <= WIDEST) };
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (size(width)?, Some(size(precision)?)),
        None => (size(sizes)?, None),
    };
    let (digits, decimals) = (precision.unwrap_or(0), precision.unwrap_or(6));
    let text = match kind.to_ascii_lowercase() {
        '%' => return Some("%".into()),
        'd' | 'i' | 'u' => format!("{:0digits$}", value.int()?),
        'x' => format!("{:0digits$x}", value.int()?),
        'o' => format!("{:0digits$o}", value.int()?),
        'f' => format!("{:.decimals$}", value.real()?),
        'e' => exponential(value.real()?, decimals),
        'g' => general(value.real()?, decimals),
        's' | 'v' => {
            let text = if kind == 'V' { value.show(Dialect::Old).to_string() } else { value.to_text() };
            let text: String = text.chars().take(precision.unwrap_or(usize::MAX)).collect();
            return Some(if has('-') { format!("{text:<width$}") } else { format!("{text:>width$}") });
        }
        _ => return None,
    };
    let text = if kind.is_ascii_uppercase() { text.to_uppercase() } else { text };
    let positive = if has('+') {
        "+"
    } else if has(' ') {
        " "
    } else {
        ""
    };
    let (sign, digits) = text.strip_prefix('-').map_or((positive, &*text), |digits| ("-", digits));
    Some(match (format!("{sign}{digits}"), width.saturating_sub(sign.len())) {
        (text, _) if has('-') => format!("{text:<width$}"),
        (_, width) if has('0') => format!("{sign}{digits:0>width$}"),
        (text, _) => format!("{text:>width$}"),
    })
}
