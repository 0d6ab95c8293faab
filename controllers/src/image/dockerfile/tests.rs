use std::collections::BTreeMap;

use hearth_sandbox::build_job::{Content, Place, Run, Work};
use hearth_types::image::Dockerfile;
use hearth_types::image::contents::Contents;
use serde_json::{Value, json};

use super::plan::{Plan, Stop, plan};
use super::state::Origin;
use super::syntax::parse;

fn planned_with(text: impl AsRef<[u8]>, spec: Value) -> Result<Plan, Stop> {
    let spec: Dockerfile = serde_json::from_value(spec).unwrap();
    let config = json!({"Env": ["PATH=/bin", "LANG=C"], "Cmd": ["python3"], "WorkingDir": "/srv"});
    let base = Contents { config: serde_json::from_value(config).unwrap(), ..Default::default() };
    let file = parse(text.as_ref()).map_err(Stop::Fault)?;
    plan(&file, &spec, &BTreeMap::from([("python:3".into(), base)]))
}

/// `lines` follow a `FROM`.
fn planned(lines: &str) -> Plan {
    planned_with(format!("FROM python:3\n{lines}"), json!({})).unwrap()
}

fn works(plan: &Plan) -> impl Iterator<Item = &Work> {
    plan.stages[&plan.target].steps.iter().filter_map(|step| step.job.work.as_ref())
}

fn runs(plan: &Plan) -> Vec<&Run> {
    works(plan).filter_map(|work| if let Work::Run(run) = work { Some(run) } else { None }).collect()
}

fn places(plan: &Plan) -> Vec<&Place> {
    works(plan).filter_map(|work| if let Work::Place(place) = work { Some(place) } else { None }).collect()
}

#[test]
fn variables_expand_as_in_docker() {
    let plan = planned(
        "ARG V=1\nENV PATH=/venv:$PATH A=\"x  $V\" B='$V' C=a\\ b \\\n  # why\n  D=${NONE:-d e} E=${V:+e} F=$A G=\\$V\nENV OLD some words",
    );
    assert_eq!(
        plan.config.env.unwrap(),
        [
            "LANG=C",
            "PATH=/venv:/bin",
            "A=x  1",
            "B=$V",
            "C=a b",
            "D=d e",
            "E=e",
            "F=",
            "G=$V",
            "OLD=some words"
        ]
    );
}

#[test]
fn only_the_stages_that_the_target_needs_are_planned() {
    let text = "ARG TAG=2\nFROM python:$TAG AS Base\nARG TAG\nRUN a\nFROM absent AS test\nRUN --mount=type=ssh b\n\
        FROM scratch AS final\nCOPY --from=base /x /\nFROM base\n";
    assert_eq!(planned_with(text, json!({})).unwrap_err(), Stop::Needs("python:2".into()));
    let plan = planned_with(text, json!({"target": "final", "args": {"TAG": "3", "TYPO": ""}})).unwrap();
    assert_eq!(Vec::from_iter(plan.stages.keys()), [&0, &2]);
    assert!(plan.stages[&0].steps[0].env.contains(&"TAG=3".into()));
    assert_eq!(plan.stages[&2].steps[0].picks[0].0, Origin::Stage(0));
    assert_eq!(plan.unused_args, ["TYPO"]);
    assert_eq!(planned_with(text, json!({"target": "x"})).unwrap_err(), Stop::NoTarget("x".into()));
}

#[test]
fn here_documents_are_scripts_input_and_files() {
    let plan = planned(
        "RUN <<EOF\nFROM a\n\n# b\nEOF\nRUN cat <<-'A' >a && \\\n cat << B >b\n\t1\n\tA\n2\nB\nRUN <<E\n#!/bin/x\ny\nE\n\
         RUN echo $(( 1 << n )) '<<NO'\nCOPY <<one <<'two' etc/\n\"$LANG\"\none\n$LANG\ntwo\nRUN last",
    );
    let texts = runs(&plan).into_iter().map(|run| run.script.as_ref().or(run.command.last()).unwrap());
    assert_eq!(
        Vec::from_iter(texts),
        [
            "FROM a\n\n# b\n",
            "cat <<-'A' >a &&  cat << B >b\n\t1\n\tA\n2\nB\n",
            "#!/bin/x\ny\n",
            "echo $(( 1 << n )) '<<NO'",
            "last"
        ]
    );
    assert_eq!(places(&plan)[0].texts, [("one".into(), "\"C\"\n".into()), ("two".into(), "$LANG\n".into())]);
    assert_eq!(plan.stages[&0].steps.last().unwrap().line, 23);
}

#[test]
fn commands_folders_and_ports_are_set_as_in_docker() {
    let plan = planned(
        "WORKDIR app\nCOPY --chown=1:2 --chmod=750 a b .\nUSER web\nSHELL [\"bash\", \"-ec\"]\n\
         RUN --mount=type=cache,target=.cache,uid=7 --mount=source=a,target=/a make\nENTRYPOINT [\"x\"]\nEXPOSE 80 90-91 53/udp\n\
         HEALTHCHECK --interval=1m30s CMD up || exit 1\nSTOPSIGNAL SIGQUIT",
    );
    let place = places(&plan)[0];
    assert_eq!((&*place.to, place.owner.as_deref(), place.mode), ("/srv/app/", Some("1:2"), Some(0o750)));
    let run = runs(&plan)[0];
    assert_eq!((&*run.user, run.command.join(" ")), ("web", "bash -ec make".into()));
    assert!(matches!(run.mounts[0].content, Content::Cache { uid: 7, .. }));
    assert_eq!([&run.mounts[0].target, &run.mounts[1].target], ["/srv/app/.cache", "/a"]);
    assert_eq!(plan.config.cmd, Some(Vec::new()));
    assert_eq!(planned("ENTRYPOINT x\nentrypoint [ ]\nCMD []").config.entrypoint, Some(Vec::new()));
    assert_eq!(plan.config.declarations.tcp_ports(), [80, 90, 91]);
    assert_eq!(plan.config.declarations.healthcheck.unwrap().interval, Some(90_000_000_000));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "FROM python:3\nRUN a \\\n && b\nRUN <<E\nc\nE\n";
    let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let typed = "# syntax=docker/dockerfile:1\n# escape=`\n\n  from\tpython:3 \nrun a ` \n\n # why\n && b\nRUN <<E\nc\nE";
    for file in [utf16, windows.into_bytes(), typed.into()] {
        assert_eq!(
            runs(&planned_with(file, json!({})).unwrap()),
            runs(&planned_with(clean, json!({})).unwrap())
        );
    }
}

#[test]
fn what_is_not_supported_is_refused_by_line() {
    let doubling = format!("ENV A={}", "$LANG".repeat(9)) + &"\nENV A=$A$A$A$A$A$A$A$A".repeat(9);
    for (line, number, cause) in [
        ("ADD https://files.example/a /", 3, "fetch it with RUN"),
        ("ONBUILD RUN make", 3, "ONBUILD is not supported"),
        ("RUN --mount=type=secret,id=a make", 3, "type secret is not supported"),
        ("RUN --mount=type=cache,target=/a,sorce=b make", 3, "`sorce`"),
        ("RUN --network=host make", 3, "--network=host"),
        ("COPY --parents a b", 3, "--parents"),
        ("COPY --chmod=u+x a b", 3, "must be octal"),
        ("COPY --from=0 a b", 3, "must come before"),
        ("FROM --platform=linux/s390x python:3", 3, "linux/s390x"),
        ("ENV A=${LANG%x}", 3, "is not supported"),
        ("ENV A=\"b", 3, "is not closed"),
        ("EXPOSE http", 3, "must be a port"),
        ("RUN cat <<END\nx", 3, "no line END"),
        ("RUNN make", 3, "unknown instruction"),
        (&doubling, 8, "128 KiB"),
    ] {
        let stop = planned_with(format!("FROM python:3\n\n{line}\n"), json!({})).unwrap_err();
        assert!(
            matches!(&stop, Stop::Fault(fault) if fault.line == number && fault.cause.contains(cause)),
            "{line}: {stop:?}"
        );
    }
}
