use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use hearth_sandbox::build_job::{Pick, Place};
use tempfile::TempDir;

use super::archives::Archives;
use super::{pick, place};

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn listing(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            names.extend(listing(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    names.sort();
    names
}

/// What `COPY SOURCES TO` leaves in an empty folder.
fn copied(context: &TempDir, sources: &[&str], to: &str) -> Result<String, String> {
    let staged = tempfile::tempdir().unwrap();
    let image = tempfile::tempdir().unwrap();
    let picking = Pick {
        name: "copy".into(),
        sources: sources.iter().map(ToString::to_string).collect(),
        ignore_files: vec![".dockerignore".into()],
        unpacks: true,
        ..Default::default()
    };
    let own = image.path().metadata().unwrap();
    let placing = Place {
        picked: Some("copy".into()),
        to: format!("{}/{to}", image.path().display()),
        owner: Some(format!("{}:{}", own.uid(), own.gid())),
        ..Default::default()
    };
    pick::pick(&picking, &context.path().canonicalize().unwrap(), &Archives::create(staged.path()).unwrap())
        .and_then(|()| place::place(&placing, staged.path()))
        .map_err(|error| error.to_string())?;
    Ok(listing(image.path()).join(" "))
}

#[test]
fn sources_go_where_docker_puts_them() {
    let context = folder_with(&[("a.json", ""), ("ab.json", ""), ("src/x/y.py", ""), ("[id].js", "")]);
    symlink("a.json", context.path().join("link")).unwrap();
    for (sources, to, expected) in [
        (&["a.json"][..], "renamed", "renamed"),
        (&["a.json"], "new/", "new/a.json"),
        (&["a*.json", "absent*"], "", "a.json ab.json"),
        (&["src"], "app", "app/x/y.py"),
        (&["../src/*/*.py", "link"], "app/", "app/link app/y.py"),
        (&["[id].js"], "", "[id].js"),
    ] {
        assert_eq!(copied(&context, sources, to).as_deref(), Ok(expected), "{sources:?}");
    }
    assert!(copied(&context, &["a*"], "file").unwrap_err().contains("must end in /"));
    assert!(copied(&context, &["absent"], "").unwrap_err().contains("no file or folder absent"));
}

#[test]
fn dockerignore_starts_at_the_top_and_its_exceptions_reach_into_folders() {
    let rules = "\u{feff}# Mine\r\n.dockerignore\r\n*.log\r\n**.pyc\r\n/docs/\r\n!docs/keep.md\r\n";
    let names = ["a.log", "logs/a.log", "x/y.pyc", "docs/keep.md", "docs/other.md"];
    let context = folder_with(&[&[(".dockerignore", rules)], &names.map(|name| (name, ""))[..]].concat());
    assert_eq!(copied(&context, &["."], "").as_deref(), Ok("docs/keep.md logs/a.log"));
    assert!(copied(&context, &["a.log"], "").unwrap_err().contains("left out by .dockerignore"));
}

#[test]
fn add_unpacks_an_archive_and_no_other_compressed_file() {
    use std::io::Write;
    let inside = folder_with(&[("bin/tool", "text")]);
    let context = folder_with(&[]);
    let gzip = |name| {
        flate2::write::GzEncoder::new(
            fs::File::create(context.path().join(name)).unwrap(),
            Default::default(),
        )
    };
    let mut archive = tar::Builder::new(gzip("tool.tgz"));
    archive.append_dir_all(".", inside.path()).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
    gzip("words.gz").write_all(b"words").unwrap();
    assert_eq!(copied(&context, &["*"], "opt/").as_deref(), Ok("opt/bin/tool opt/words.gz"));
}
