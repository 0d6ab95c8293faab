use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hearth_types::Digest;
use tempfile::TempDir;

use super::*;

/// A folder with what the script makes. `put` makes empty files, and their folders.
fn made(script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let start = r#"put() { for file; do mkdir -p "$(dirname "$file")"; : >"$file"; done; }"#;
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", &format!("{start}\n{script}")]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    folder
}

fn files(folder: &Path) -> String {
    let members = Listing::of(folder).unwrap().members;
    let files = members.iter().filter(|member| !member.metadata.is_dir());
    Vec::from_iter(files.map(|member| member.name.to_str().unwrap())).join(" ")
}

fn notes(folder: &Path) -> String {
    Listing::of(folder).unwrap().notes.lines().join("\n")
}

fn refusal(folder: &Path) -> String {
    Listing::of(folder).err().unwrap().to_string()
}

#[test]
fn in_a_repository_it_takes_what_git_would_commit() {
    let folder = made(
        r"git init -q; echo '*.own' >.git/mine; git config core.excludesFile $PWD/.git/mine
        mkdir -p .git/info; echo /web/local >.git/info/exclude; printf '*.log\nbuilt/\n{a,b}\n[[:digit:]]\n' >.gitignore
        mkdir web; cd web; echo '!kept.own' >.gitignore
        put a '{a,b}' 7 a.own kept.own local deep/local a.log tracked.log built/new built/tracked
        git add -f tracked.log built/tracked",
    );
    let web = folder.path().join("web");
    let expected = ".gitignore a built/tracked deep/local kept.own tracked.log";
    assert_eq!(files(&web), expected);
    assert_eq!(notes(&web), "");

    let listed =
        Command::new("git").args(["ls-files", "-co", "--exclude-standard"]).current_dir(&web).output();
    let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
    let mut listed = Vec::from_iter(listed.lines());
    listed.sort();
    assert_eq!(listed.join(" "), expected);
}

#[test]
fn what_a_clone_would_have_and_the_folder_lacks_is_named() {
    let folder = made(
        r"git init -q; printf '*.log\n/dist\n' >.gitignore; put sparse dist/a.js dist/a.log full/a.log; mkdir empty; mkfifo pipe
        git add sparse; git update-index --skip-worktree sparse; rm sparse; git init -q full
        for module in empty full; do git update-index --add --cacheinfo 160000,$(git hash-object .gitignore),$module; done",
    );
    assert_eq!(files(folder.path()), ".gitignore full/a.log");
    let said = notes(folder.path());
    for part in ["a device: pipe\n", "a submodule is empty: empty;", "sparse checkout: sparse"] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(notes(&folder.path().join("dist")), "left out by Git's rules: a.log");
}

#[test]
fn dockers_rules_are_read_as_docker_reads_them() {
    let folder = made(
        r"printf '%s\n' '.*ignore' '*.log' '**/*.tmp' ' ./docs/ ' '!docs/kept/*.md' '/a/../b?' '[x-z]' '**.bak' cache '!cache' >.dockerignore
        put a.log deep/a.log a.tmp deep/er/a.tmp docs/a.md docs/kept/a.md docs/kept/b docs/other/c b1 b12 y deep/y deep/c.bak cache/a",
    );
    assert_eq!(files(folder.path()), "b12 cache/a deep/a.log deep/y docs/kept/a.md");
    assert!(notes(folder.path()).starts_with("left out by .dockerignore: .dockerignore, a.log, a.tmp"));
    assert!(
        refusal(made("echo 'a[' >.dockerignore").path()).contains("line 1: \"a[\" is not a valid pattern")
    );
}

#[test]
fn our_own_file_has_the_last_word() {
    let folder = made(
        r"git init -q; echo '*.log' >.gitignore; mkdir web; cd web; echo dist/ >.gitignore; echo dist >.dockerignore
        printf '!dist/\n*ignore\nnotes \n' >.hearthignore; put .profile dist/a.js dist/a.log notes/a; git add notes",
    );
    assert_eq!(files(&folder.path().join("web")), ".profile dist/a.js");
}

#[test]
fn rules_as_people_save_them_read_like_clean_ones() {
    let wide = Vec::from_iter("\u{feff}.*\r\na\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    let forms: [&[u8]; 4] =
        [b".*\ra\rb\r", b"\xef\xbb\xbf.*\r\n# caf\xe9\r\na\r\r\nb", b" .*\t\na\xc2\xa0\n\nb\n", &wide];
    for name in [".gitignore", ".dockerignore", IGNORE_FILE] {
        let folder = made("put a b c");
        for form in forms {
            fs::write(folder.path().join(name), form).unwrap();
            assert_eq!(files(folder.path()), "c", "{name}: {}", form.escape_ascii());
        }
        for form in [&b"caf\xe9\n"[..], &wide[2..]] {
            fs::write(folder.path().join(name), form).unwrap();
            assert!(refusal(folder.path()).contains("line 1: the text is not UTF-8"));
        }
    }
    let from_macos = made(r"printf '.*\nIcon\r\r\nIcon[\r]\n' >.gitignore; put Icon $(printf 'Icon\r')");
    assert_eq!(files(from_macos.path()), "Icon");
}

#[test]
fn a_secret_goes_up_only_if_it_is_asked_for_by_name() {
    let folder = made(
        r#"put .env .env.local prod.env .env.example .environment dist/.env venv/.env/lib store.p12
        begin='-----BEGIN EC PRIVATE KEY-----'; body=$(printf %064d 0)
        printf '%s\r\n' "$begin" $body >deploy; printf '{"key": "%s\\n%s"}' "$begin" $body >account.json
        echo "if line == '$begin':" >parse.py; mkdir node_modules; cp deploy node_modules/test.pem; cp deploy asked.pem
        printf '!dist/**\n!/asked.pem\n' >.hearthignore"#,
    );
    assert_eq!(
        files(folder.path()),
        ".env.example .environment .hearthignore asked.pem node_modules/test.pem parse.py venv/.env/lib"
    );
    assert!(
        notes(folder.path())
            .contains(": .env, .env.local, account.json, deploy, dist/.env, prod.env, store.p12;")
    );
}

#[test]
fn neither_a_folder_called_vendor_nor_a_file_that_docker_does_not_read_hides_a_secret() {
    let folder = made("mkdir vendor; touch app vendor/.env");
    assert!(!files(folder.path()).contains(".env"));
    let folder = made("echo A=b >.env; echo .env >.containerignore");
    assert_eq!(suspects_in_context(folder.path(), &folder.path().join("Dockerfile")).unwrap().len(), 1);
}

#[test]
fn an_lfs_pointer_is_refused() {
    let folder =
        made(r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 5\n' 0 >film.mp4");
    assert!(refusal(folder.path()).contains("in place of film.mp4; run `git lfs pull`"));
}

#[test]
fn a_link_works_or_is_named() {
    let folder = made(
        "put shared/a web/store/a web/public/b web/.env; cd web; ln -s $PWD/store public/store; ln -s ../web/store round
        ln -s store/a fine; ln -s public/store/a through; ln -s .env settings; ln -s /data volume; ln -s ../shared assets",
    );
    let web = folder.path().join("web");
    assert!(refusal(&web).contains("would be broken: assets -> ../shared;"));
    fs::write(web.join(IGNORE_FILE), "!assets").unwrap();
    assert!(notes(&web).ends_with("nothing that is uploaded: settings -> .env, volume -> /data"));
    let members = Listing::of(&web).unwrap().members;
    let target =
        |name: &str| members.iter().find(|member| member.name == Path::new(name))?.target.as_ref()?.to_str();
    assert_eq!(["public/store", "round"].map(target), [Some("./../store"), Some("./store")]);
}

#[test]
fn times_and_permissions_do_not_count_and_an_edit_changes_one_part() {
    let digests = |folder: &Path| -> Vec<Digest> {
        Listing::of(folder).unwrap().pack().unwrap().blobs.into_iter().map(|(digest, _)| digest).collect()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let files = Vec::from_iter(
        (0..300).map(|index| (format!("lib/{index}"), vec![random.u8(..); random.usize(..40_000)])),
    );
    let first = made("mkdir lib");
    let second = made("mkdir lib");
    for (name, bytes) in files.iter() {
        fs::write(first.path().join(name), bytes).unwrap();
    }
    for (name, bytes) in files.iter().rev() {
        fs::write(second.path().join(name), bytes).unwrap();
    }
    File::open(second.path().join("lib/7")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::set_permissions(second.path().join("lib/8"), PermissionsExt::from_mode(0o600)).unwrap();
    let before = digests(first.path());
    assert!(before.len() > 4 && before == digests(second.path()));

    fs::write(second.path().join("lib/150"), [&files[150].1[..], b"more"].concat()).unwrap();
    // The part, and the list of parts.
    assert_eq!(digests(second.path()).iter().filter(|digest| !before.contains(digest)).count(), 2);
}
