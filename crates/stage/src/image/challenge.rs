//! `WWW-Authenticate`, which may offer several schemes.

use std::collections::BTreeMap;

/// By their names in lower case.
pub(super) type Parameters = BTreeMap<String, String>;

/// A quoted or bare value, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return (value.trim_end().into(), rest);
    };
    let (mut value, mut rest) = (String::new(), quoted.chars());
    while let Some(c) = rest.next().filter(|c| *c != '"') {
        value.extend(if c == '\\' { rest.next() } else { Some(c) });
    }
    (value, rest.as_str())
}

/// The parameters of the first `Bearer` challenge.
pub(super) fn bearer(mut text: &str) -> Option<Parameters> {
    let mut found = None;
    loop {
        text = text.trim_start_matches([',', ' ', '\t']);
        let (word, rest) = text.split_at(text.find([',', ' ', '\t', '=']).unwrap_or(text.len()));
        text = match (rest.trim_start().strip_prefix('='), &mut found) {
            (Some(rest), parameters) => {
                let (value, rest) = value(rest.trim_start());
                parameters.as_mut().map(|it: &mut Parameters| it.insert(word.to_ascii_lowercase(), value));
                rest
            }
            (None, None) if !word.is_empty() => {
                found = word.eq_ignore_ascii_case("bearer").then(Parameters::new);
                rest
            }
            (None, _) => return found,
        };
    }
}

#[cfg(test)]
mod tests {
    use jobcell_tests::{mutated, seeded};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_values_come_through_among_other_schemes(
            wanted in prop::collection::btree_map("[a-z]{1,3}", r#"[a ,="\\é]{0,5}"#, 0..4),
            edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..4),
        ) {
            let pairs = Vec::from_iter(wanted.iter().map(|(name, value)| format!("{} = {value:?}", name.to_uppercase())));
            let header = format!(r#"Negotiate a==, Basic realm="Bearer x=y", BEARER {}, Other a=b"#, pairs.join(",\t"));
            prop_assert_eq!(bearer(&header), Some(wanted));
            bearer(&String::from_utf8_lossy(&mutated(header.as_bytes(), &edits)));
        }
    }
}
