//! Pulling, storing and collecting images.

use std::{fs, io, thread};

use jobcell_core::{
    Size,
    surroundings::{ImageSource, Pull},
};
use jobcell_stage::{
    ProgressBar,
    image::{Account, Image, Puller, Store},
};
use jobcell_tests::{LAYOUT, mutated, seeded};
use proptest::prelude::*;

use crate::{
    Bench,
    archives::archive,
    nobody,
    server::{Daemon, Web},
};

const SKOPEO: &str = "skopeo --insecure-policy copy -q --dest-tls-verify=false";

/// Three layers, the second of them twice, in the layout `oci`; and the first alone in `base`.
fn bench() -> Bench {
    let bench = Bench::new();
    bench.sh(&format!(
        r#"mkdir -p 1/{{etc,gone/d,opaque,again,tmp}} 2/{{opaque,again}} 3
        echo app:x:7:8::/home/app:/bin/sh >1/etc/passwd; echo staff:x:50: >1/etc/group; chmod 1777 1/tmp
        touch 1/{{removed,opaque/old,again/old,setuid}}; chown 7:8 1/setuid; chmod 4750 1/setuid; echo 1 >1/version
        touch 2/{{.wh.removed,.wh.gone,.wh.again,opaque/.wh..wh..opq,opaque/new,again/new}}; echo 2 >2/version
        echo 3 >3/version; ln 3/version 3/link; mknod 3/disk b 7 0
        for n in 1 2 3; do tar -cf $n.tar -C $n .; done
        {LAYOUT} oci '{{"Entrypoint":["e"],"Cmd":["c"],"Env":["A=b=c"],"User":"app","WorkingDir":"/w"}}' 1.tar 2.tar 3.tar 2.tar
        {LAYOUT} base null 1.tar"#
    ));
    bench
}

fn store(bench: &Bench) -> Store {
    Store::new(bench.path("store"))
}

fn pull_as(bench: &Bench, holder: &str, source: &str, pull: Pull) -> io::Result<Image> {
    let mut source: ImageSource = source.parse().unwrap();
    source.anchor(&bench.path(""));
    let (settings, rights) = (&bench.settings, &bench.rights);
    Puller { settings, store: &store(bench), rights, holder, progress: &ProgressBar::hidden() }.pull(&source, pull)
}

fn pull(bench: &Bench, source: &str) -> io::Result<Image> {
    pull_as(bench, "job", source, Pull::Missing)
}

#[track_caller]
fn refused(bench: &Bench, source: &str, why: &str) {
    let error = pull(bench, source).unwrap_err().to_string();
    assert!(error.contains(why), "{error}");
}

/// What a script prints in the mounted image.
#[track_caller]
fn inside(bench: &Bench, image: &Image, script: &str) -> String {
    let lower: Vec<_> = image.layers.iter().rev().map(|layer| layer.to_str().unwrap()).collect();
    let mount = format!("mount -t overlay -o lowerdir={} none m", lower.join(":"));
    bench.sh(&format!("mkdir -p m; unshare -m sh -ec '{mount}; cd m; {script}'"))
}

/// Checks that the image is the one of [`bench`].
#[track_caller]
fn check(bench: &Bench, image: &Image) {
    let seen = inside(bench, image, "find . ! -type d | sort | xargs; cat version link; stat -c %a:%u:%g setuid tmp");
    let files = "./again/new ./etc/group ./etc/passwd ./link ./opaque/new ./setuid ./version";
    assert_eq!(seen, format!("{files}\n2\n3\n4750:7:8\n1777:0:0"));
    assert_eq!((&image.entrypoint[..], &image.command[..]), (&["e".to_owned()][..], &["c".to_owned()][..]));
    assert_eq!((&*image.env["A"], image.user.as_deref(), image.workdir.as_deref()), ("b=c", Some("app"), Some("/w")));
}

#[test]
fn layouts_and_saved_files_give_the_same_image() {
    let bench = bench();
    bench.sh(&format!(
        "{SKOPEO} oci:oci:v1 docker-archive:saved.tar:app:1; gzip -k saved.tar; {SKOPEO} oci:oci:v1 oci-archive:packed.tar:v1
        {SKOPEO} --dest-compress-format zstd oci:oci:v1 oci:two:z; {SKOPEO} oci:base:v1 oci:two:base"
    ));
    for source in
        ["./oci", "oci:oci:v1", "saved.tar", "docker-archive:saved.tar.gz:app:1", "oci-archive:packed.tar", "oci:two:z"]
    {
        bench.sh("rm -rf store");
        check(&bench, &pull(&bench, source).unwrap());
    }
    refused(&bench, "./two", "with one of [z, base]");
    refused(&bench, "./1", "use --rootfs");
}

#[test]
fn users_are_those_of_the_image() {
    let bench = bench();
    let image = pull(&bench, "./oci").unwrap();
    let account = |uid, gid, home: &str| Account { uid, gid, groups: Vec::new(), home: home.into() };
    assert_eq!(image.account("app").unwrap(), account(7, 8, "/home/app"));
    assert_eq!(image.account("7:staff").unwrap(), account(7, 50, "/home/app"));
    assert_eq!(image.account("99").unwrap(), account(99, 0, "/"));
    assert!(image.account("nobody").is_err() && image.account("app:nogroup").is_err());
}

#[test]
fn a_registry_is_asked_only_when_need_be() {
    let bench = bench();
    let registry = Daemon::registry(&bench.path(""), "");
    let name = format!("{}/team/app", registry.host);
    bench.sh(&format!(
        "{SKOPEO} --digestfile digest oci:oci:v1 docker://{name}; {SKOPEO} -f v2s2 oci:oci:v1 docker://{name}:docker"
    ));
    let pinned = format!("{name}@{}", bench.sh("cat digest"));
    for source in [format!("docker://{name}:docker"), pinned.clone(), name.clone()] {
        bench.sh("rm -rf store");
        thread::scope(|scope| {
            let (bench, source) = (&bench, &source);
            for job in ["a", "b", "c"] {
                scope.spawn(move || pull_as(bench, job, source, Pull::Missing).unwrap());
            }
        });
        check(&bench, &pull_as(&bench, "d", &source, Pull::Never).unwrap());
        assert_eq!(bench.sh("ls store/layers | wc -l; ls store/work"), "3");
    }
    refused(&bench, &format!("{name}:absent"), "does not have it");
    bench.sh(&format!("{SKOPEO} oci:base:v1 docker://{name}"));
    assert_eq!(pull(&bench, &name).unwrap().layers.len(), 3);
    assert_eq!(pull_as(&bench, "job", &name, Pull::Always).unwrap().layers.len(), 1);
    drop(registry);
    assert_eq!(pull(&bench, &name).unwrap().layers.len(), 1);
    assert!(pull_as(&bench, "job", &pinned, Pull::Never).is_err());
}

#[test]
fn the_login_file_opens_a_registry() {
    let mut bench = bench();
    bench.sh("htpasswd -Bbc users me secret");
    let registry =
        Daemon::registry(&bench.path(""), "REGISTRY_AUTH_HTPASSWD_REALM=r REGISTRY_AUTH_HTPASSWD_PATH=users");
    let name = format!("{}/app", registry.host);
    bench.settings.logins = Some(bench.path("config.json"));
    refused(&bench, &name, "run docker login");
    bench.sh("touch config.json");
    refused(&bench, &name, "run docker login");
    bench.sh("truncate -s 1T config.json");
    refused(&bench, &name, "larger than 4 MiB");
    bench.sh("rm config.json");
    bench.sh(&format!(
        "skopeo login --tls-verify=false --authfile config.json -u me -p secret {}
         {SKOPEO} --authfile config.json oci:oci:v1 docker://{name}",
        registry.host
    ));
    check(&bench, &pull(&bench, &name).unwrap());
}

#[test]
fn a_token_an_index_and_a_redirect_lead_to_the_image() {
    let bench = bench();
    let blobs = bench.path("oci/blobs/sha256");
    let storage = Web::new(move |request| request.send(200, "", fs::read(blobs.join(&request.head[5..69])).unwrap()));
    let ours = bench.sh("grep -o 'sha256:[0-9a-f]*' oci/index.json");
    let entry = |digest: &str, architecture: &str| {
        format!(r#"{{"digest":"{digest}","platform":{{"os":"linux","architecture":"{architecture}"}}}}"#)
    };
    let other = entry(&format!("sha256:{}", "0".repeat(64)), "vax");
    let odd = r#"{"digest":"blake3:00"},{"mediaType":"a/b","digest":"x:0","platform":{"os":"linux"}}"#;
    let index = format!(r#"{{"manifests":[{odd},{other},{}]}}"#, entry(&ours, &bench.sh("dpkg --print-architecture")));
    let elsewhere = storage.url("").replace("127.0.0.1", "localhost");
    let registry = Web::new(move |request| {
        let (path, host) = (request.head.split(' ').nth(1).unwrap(), request.header("host").unwrap());
        match path.split_once("sha256:") {
            _ if path == "/token?scope=repository%3Aa%2Fapp%3Apull&scope=more&service=a%2Cb" => {
                request.send(200, "", r#"{"token":"","access_token":"t"}"#)
            }
            _ if request.header("authorization") != Some("Bearer t") => {
                let bearer =
                    format!(r#"Bearer realm="http://{host}/token",service="a,b",scope="repository:a/app:pull more""#);
                request.send(401, &format!("WWW-Authenticate: Basic realm=b\r\nWWW-Authenticate: {bearer}\r\n"), "");
            }
            Some((_, digest)) => request.send(307, &format!("Location: {elsewhere}{digest}\r\n"), ""),
            None => request.send(200, "", &index),
        }
    });
    check(&bench, &pull(&bench, &format!("{}/app", registry.host)).unwrap());
    assert!(!storage.requests().concat().contains("Bearer"));
}

#[test]
fn a_host_that_the_registry_redirects_to_gets_no_login() {
    let mut bench = bench();
    let (blobs, top) = (bench.path("oci/blobs/sha256"), bench.sh("grep -o '[0-9a-f]\\{64\\}' oci/index.json"));
    let other = Web::new(move |request| {
        let (path, host) = (request.head.split(' ').nth(1).unwrap(), request.header("host").unwrap());
        match request.header("authorization") {
            _ if path.starts_with("/token") => request.send(200, "", r#"{"token":"t"}"#),
            None => request.send(401, &format!("WWW-Authenticate: Bearer realm=http://{host}/token\r\n"), ""),
            _ => request.send(200, "", fs::read(blobs.join(path.split_once(':').map_or(&*top, |it| it.1))).unwrap()),
        }
    });
    let elsewhere = format!("http://{}", other.host.replace("127.0.0.1", "localhost"));
    let registry = Web::new(move |request| match request.head.split(' ').nth(1).unwrap() {
        "/v2/" => request.send(200, "", ""),
        path => request.send(307, &format!("Location: {elsewhere}{path}\r\n"), ""),
    });
    bench.settings.logins = Some(bench.path("config.json"));
    bench.sh(&format!(r#"echo '{{"auths": {{"{}": {{"auth": "bWU6cw=="}}}}}}' >config.json"#, registry.host));
    check(&bench, &pull(&bench, &format!("{}/app", registry.host)).unwrap());
    assert!(!other.requests().concat().contains("Basic"));
}

#[test]
fn a_directory_without_an_entry_stays_as_it_was() {
    let bench = Bench::new();
    bench.sh(&format!(
        "mkdir -p 1/{{tmp,home/app,gone,set}} 2/{{tmp,home/app,gone,new,set}} 3; chmod 1777 1/tmp; chmod 700 1/{{gone,set}}
        chown 7:8 1/home/app; chmod 711 1/home; chmod 750 2/set; touch 2/{{tmp,home/app,gone,new,set}}/f 3/.wh.gone
        tar -cf 1.tar -C 1 .; (cd 2; tar --no-recursion -cf ../2.tar */f home/app/f set); tar -cf 3.tar -C 3 .
        {LAYOUT} oci null 1.tar 2.tar 3.tar"
    ));
    let registry = Daemon::registry(&bench.path(""), "");
    let name = format!("{}/app", registry.host);
    bench.sh(&format!("{SKOPEO} oci:oci:v1 docker://{name}"));
    let image = pull_as(&bench, "first", &name, Pull::Missing).unwrap();
    assert_eq!(pull_as(&bench, "second", &name, Pull::Never).unwrap(), image);
    store(&bench).release("first").and_then(|()| store(&bench).collect(Size::default())).unwrap();
    assert_eq!(
        inside(&bench, &image, r#"find * -type d -printf "%p:%m:%U ""#),
        "home:711:0 home/app:755:7 new:755:0 set:750:0 tmp:1777:0"
    );
}

#[test]
fn accounts_are_found_through_links_to_other_layers() {
    let bench = Bench::new();
    bench.sh(&format!(
        "mkdir -p 1/store 2/etc; echo app:x:7:8::/:/bin/sh >1/store/passwd; printf 'a:x:9:app\\nb:x:10:apple\\nc:x:11:b,app' >1/group
        ln -s /store/passwd 2/etc/passwd; ln -s ../../group 2/etc/group; tar -cf 1.tar -C 1 .; tar -cf 2.tar -C 2 .
        {LAYOUT} oci '{{\"Entrypoint\":[\"\"]}}' 1.tar 2.tar"
    ));
    let image = pull(&bench, "./oci").unwrap();
    assert_eq!(
        ["app", "7", "app:8"].map(|user| image.account(user).unwrap().groups),
        [vec![9, 11], vec![9, 11], vec![]]
    );
    assert!(image.entrypoint.is_empty());
}

#[test]
fn attributes_may_hold_any_bytes() {
    let bench = Bench::new();
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("SCHILY.xattr.user.a", &b"x\n\ny"[..]), ("uid", b"3000000")]).unwrap();
    fs::write(bench.path("1.tar"), [&builder.get_ref()[..], &archive(&[(tar::EntryType::Regular, "f", "")])].concat())
        .unwrap();
    bench.sh(&format!("{LAYOUT} oci null 1.tar"));
    let (file, mut value) = (pull(&bench, "./oci").unwrap().layers[0].join("f"), [0; 4]);
    rustix::fs::getxattr(&file, "user.a", &mut value).unwrap();
    assert_eq!((&value, rustix::fs::stat(file).unwrap().st_uid), (b"x\n\ny", 3_000_000));
}

#[test]
fn what_is_no_image_is_named() {
    let bench = bench();
    for (name, change, why) in [
        ("chart", "s/blob config.v1+json/blob chart/", "an artifact of the type"),
        ("flat", r#"s/"type":"layers"/"type":"flat"/"#, "its root is of the type"),
    ] {
        bench.sh(&format!("sed '{change}' {LAYOUT} >make; bash make {name} null 3.tar"));
        refused(&bench, &format!("./{name}"), why);
    }
}

#[test]
fn a_damaged_list_of_images_is_followed_or_refused_in_one_line() {
    let bench = bench();
    bench.sh(&format!("{SKOPEO} oci:base:v1 docker-archive:saved.tar:a:1; mkdir saved; tar -xf saved.tar -C saved"));
    let lists = [("./base", "index.json"), ("./saved", "manifest.json")].map(|(image, list)| {
        let list = bench.path(image).join(list);
        (image, fs::read(&list).unwrap(), list)
    });
    proptest!(seeded(100), |(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 0..3))| {
        for (image, text, list) in &lists {
            fs::write(list, mutated(text, &edits))?;
            match pull(&bench, image) {
                Ok(image) => prop_assert_eq!(image.layers.len(), 1),
                Err(why) => prop_assert!(!edits.is_empty() && !why.to_string().contains(char::is_control), "{why}"),
            }
        }
    });
}

#[test]
fn nothing_is_stored_that_fails_its_digest() {
    let bench = bench();
    bench.sh(&format!("{SKOPEO} oci:base:v1 docker-archive:saved.tar; sed -i s/staff:x/stiff:x/ saved.tar"));
    refused(&bench, "saved.tar", "its checksum is");
    for blob in bench.sh("ls base/blobs/sha256").lines() {
        bench.sh(&format!("rm -rf bad; cp -r base bad; echo >>bad/blobs/sha256/{blob}"));
        refused(&bench, "./bad", &format!("not sha256:{blob}"));
    }
    bench.sh(&format!("ARCHITECTURE=vax {LAYOUT} vax null 1.tar"));
    refused(&bench, "./vax", "it is for linux/vax");
    assert_eq!(bench.sh("find store -path '*/layers/*' -o -path '*/work/*'"), "");
}

#[test]
fn a_link_in_a_layer_stays_in_the_layer() {
    use tar::EntryType::*;
    let bench = Bench::new();
    let outside = bench.path("").display().to_string();
    let layer = archive(&[(Directory, &outside, ""), (Symlink, "link", &outside), (Regular, "link/file", "x")]);
    fs::write(bench.path("1.tar"), layer).unwrap();
    bench.sh(&format!("{LAYOUT} oci null 1.tar"));
    let image = pull(&bench, "./oci").unwrap();
    assert!(image.layers[0].join(&outside[1..]).join("file").exists() && !bench.path("file").exists());
}

#[test]
fn an_image_in_files_is_read_with_the_rights_of_the_job() {
    let mut bench = bench();
    bench.sh("tar -cf oci.tar -C oci .; chmod 600 oci.tar oci/blobs/*/*");
    bench.rights = nobody();
    refused(&bench, "oci.tar", "Permission denied");
    refused(&bench, "./oci", "Permission denied");
}

#[test]
fn layers_are_shared_and_collected_only_when_no_job_holds_them() {
    let bench = bench();
    let [whole, base] =
        [("a", "./oci"), ("b", "./base")].map(|(job, it)| pull_as(&bench, job, it, Pull::Missing).unwrap());
    assert_eq!(whole.layers[0], base.layers[0]);
    let (store, layers) = (store(&bench), || bench.sh("ls store/layers | wc -l"));
    assert_eq!((store.collect(Size::default()).unwrap(), &*layers()), (0, "3"));
    bench.sh("mkdir -p store/work/killed/files; touch store/work/killed.lock");
    store.release("a").unwrap();
    assert_eq!((store.collect(Size::gib(1)).unwrap(), &*layers()), (0, "3"));
    assert!(store.collect(Size::from_bytes(1)).unwrap() > 0 && base.layers[0].exists());
    assert_eq!(layers(), "1");
    store.release("b").and_then(|()| store.release("b")).and_then(|()| store.collect(Size::default())).unwrap();
    assert_eq!(bench.sh("find store -mindepth 2"), "");
}

#[test]
fn a_layer_that_a_power_cut_may_have_torn_is_unpacked_again() {
    let bench = bench();
    pull(&bench, "./oci").unwrap();
    bench.sh("for layer in store/layers/*; do echo earlier >$layer/boot; : >$layer/files/version; done");
    check(&bench, &pull(&bench, "./oci").unwrap());
    bench.sh("touch -d '-2 min' store/layers/*/boot");
    pull(&bench, "./oci").unwrap();
    assert_eq!(bench.sh("find store/layers -maxdepth 2 -name boot"), "");
}

#[test]
fn an_images_documents_have_limits() {
    let bench = bench();
    bench.sh(r#"mkdir large many; truncate -s 1T large/index.json
        (printf '{"manifests":['; yes '{},' | head -n 100000; echo '{}]}') >many/index.json
        truncate -s 17M 1/etc/passwd; tar -cf 1.tar -C 1 .; head -c 512 3.tar >names.tar
        for n in {1..17}; do cat names.tar names.tar >twice; mv twice names.tar; done"#);
    refused(&bench, "./large", "more than 4 MiB");
    refused(&bench, "./many", "100000 objects");
    refused(&bench, "./names.tar", "list of files is larger");
    bench.sh(&format!("{LAYOUT} crowd null 1.tar"));
    assert!(pull(&bench, "./crowd").unwrap().account("app").unwrap_err().to_string().contains("larger than 16 MiB"));
}
