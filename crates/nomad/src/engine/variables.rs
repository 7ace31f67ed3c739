//! The variables of Nomad's own command line.

use std::{env, fs};

use jobcell_agent::api::{Code, Problem};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn unusable(name: &str, why: impl std::fmt::Display) -> Problem {
    Code::Invalid.because(format_args!("{name} is of no use: {why}"))
}

fn certificates(name: &str, pem: std::io::Result<Vec<u8>>) -> Result<Vec<Certificate<'static>>, Problem> {
    let pem = pem.map_err(|error| unusable(name, error))?;
    let all: Vec<_> = parse_pem(&pem)
        .filter_map(|item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None })
        .collect();
    if all.is_empty() { Err(unusable(name, "it has no certificate in PEM")) } else { Ok(all) }
}

pub fn tls() -> Result<TlsConfig, Problem> {
    let in_directory = |dir| {
        let files = fs::read_dir(dir)?.flatten().flat_map(|entry| fs::read(entry.path()));
        Ok(files.collect::<Vec<_>>().join(&b'\n'))
    };
    let roots = match (variable("NOMAD_CACERT"), variable("NOMAD_CAPATH")) {
        (Some(file), _) => RootCerts::new_with_certs(&certificates("NOMAD_CACERT", fs::read(file))?),
        (_, Some(dir)) => RootCerts::new_with_certs(&certificates("NOMAD_CAPATH", in_directory(dir))?),
        _ => RootCerts::PlatformVerifier,
    };
    let own = match (variable("NOMAD_CLIENT_CERT"), variable("NOMAD_CLIENT_KEY")) {
        (Some(chain), Some(key)) => {
            let key = fs::read(key).map_err(ureq::Error::Io).and_then(|pem| PrivateKey::from_pem(&pem));
            let key = key.map_err(|error| unusable("NOMAD_CLIENT_KEY", error))?;
            Some(ClientCert::new_with_certs(&certificates("NOMAD_CLIENT_CERT", fs::read(chain))?, key))
        }
        (None, None) => None,
        _ => return Err(Code::Invalid.because("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY go together: set both")),
    };
    let skips = variable("NOMAD_SKIP_VERIFY").is_some_and(|it| ["1", "t", "true"].contains(&&*it.to_lowercase()));
    Ok(jobcell_stage::http::tls().root_certs(roots).client_cert(own).disable_verification(skips).build())
}
