//! What a job is given and gives back: inputs, outputs and an image.

mod delivery;
mod fetch;
mod image;
mod output;

pub use delivery::Delivery;
pub use fetch::{Checksum, Fetch, HashKind, Url};
pub use image::{ImageName, ImageSource, Pull};
pub use output::Output;

use std::path::{Component, Path};

use crate::{InvalidValue, Text};

/// Whether `path` names something at or below the directory that it is taken from.
fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// `path` from `directory`. If it begins with `{}`, a `/./` marks the joint, since that may become a path of its own.
fn anchored(directory: &Path, path: &Text) -> Text {
    Text::new(directory.join(if path.as_encoded_bytes().starts_with(b"{}") { "." } else { "" }).join(path))
}

fn has_blank(text: &Text) -> bool {
    text.as_encoded_bytes().windows(2).any(|pair| pair == b"{}")
}

/// `text` with `item` in place of each `{}`.
fn filled(text: &Text, item: &Text) -> Result<Text, InvalidValue> {
    let (text, item) = (text.stored().to_string(), item.stored().to_string());
    let joint = text.find("/./{}").filter(|_| item.starts_with('/') || Url::split(&item).is_some());
    text[joint.map_or(0, |at| at + "/./".len())..].replace("{}", &item).parse()
}

/// Splits at the first colon that is not written `\:`.
fn split_at_colon(text: &str) -> (String, Option<&str>) {
    let colon = text.match_indices(':').map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'));
    let (head, tail) = colon.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
    (head.replace("\\:", ":"), tail)
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn stored<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
        serde_json::from_value(serde_json::to_value(value).unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_in_a_registry_means_the_same_when_stored(text in r"(localhost/|Docker\.io/|\[::1\]|h\.)?[aA1._:/-]{1,6}") {
            if let Ok(image @ ImageSource::Registry(_)) = text.parse() {
                prop_assert_eq!(&stored(&image), &image);
            }
        }

        #[test]
        fn a_url_is_split_without_loss(text in r"a://[a1:@/?\[\]é]{0,10}") {
            let Url { credentials, host, path, query, .. } = Url::split(&text).unwrap();
            let (before, after) = (credentials.map(|it| format!("{it}@")), query.map(|it| format!("?{it}")));
            prop_assert_eq!(&format!("a://{}{host}{path}{}", before.unwrap_or_default(), after.unwrap_or_default()), &text);
        }

        #[test]
        fn values_come_back_as_they_were_stored(source in "(http://)?[a:#=,/@?]{1,8}", to in "[a:#=,&%25]{1,8}") {
            let mut fetch = Fetch::new(crate::Text::new(&source));
            prop_assert_eq!(&stored(&fetch), &fetch);
            (fetch.to, fetch.unpack, fetch.cache) = (Some(crate::Text::new(&to)), Some(false), false);
            prop_assert_eq!(&stored(&fetch), &fetch);
            let output = Output::new(&to, Some(crate::Text::new(&source))).unwrap();
            prop_assert_eq!(&stored(&output), &output);
            let image = ImageSource::Local { path: source.into(), name: Some(to) };
            prop_assert_eq!(&stored(&image), &image);
        }
    }

    #[test]
    fn a_url_shows_no_secret() {
        for url in ["u:secret@h/p", "secret@h/p", "u:se@cret@h/p", "u:se/cr?et@h/p", "h/p?secret", "h/p?a=b@secret"] {
            let fetch: Fetch = format!("ftp://{url}").parse().unwrap();
            assert_eq!(format!("{fetch} {fetch:?}"), "ftp://h/p \"ftp://h/p\"");
        }
        assert_eq!(Url::split("http://[::1]/@scope/a").unwrap().to_string(), "http://[::1]/@scope/a");
    }

    #[test]
    fn a_mistyped_option_is_refused() {
        for text in ["http://h/f#sha=1", "http://h/f#top", "f#sha256=12", "f#to=../x", "f#to=/x", "f#unpack=maybe", ""]
        {
            assert!(text.parse::<Fetch>().is_err(), "{text}");
        }
        for text in ["", "/etc/passwd", "a/../../b", ":to"] {
            assert!(text.parse::<Output>().is_err(), "{text}");
        }
    }

    #[test]
    fn image_names_are_completed_as_docker_does() {
        for (short, full) in [
            ("debian", "docker.io/library/debian:latest"),
            ("docker://me/app:1.0", "docker.io/me/app:1.0"),
            ("localhost/app", "localhost/app:latest"),
            ("host:5000/a/b:V2", "host:5000/a/b:V2"),
            ("Index.Docker.io/debian", "docker.io/library/debian:latest"),
            ("[::1]:5000/a__b.c---d:_1", "[::1]:5000/a__b.c---d:_1"),
        ] {
            assert_eq!(short.parse::<ImageSource>().unwrap().to_string(), full);
        }
        for text in ["", "Debian", "a//b", "a/../b", "a:", "a:b?c", "a@sha256:12", "https://host/a"] {
            assert!(text.parse::<ImageSource>().is_err(), "{text}");
        }
        for text in ["-a", "a_", "a..b", "a___b", "a:-b", "host:port/a", &"a".repeat(256), &format!("a:{:0129}", 1)] {
            assert!(text.parse::<ImageSource>().is_err(), "{text}");
        }
    }
}
