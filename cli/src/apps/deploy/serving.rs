//! An App's port, its readiness probe and its host names: from flags, or else from EXPOSE and HEALTHCHECK.

use hearth_types::image::contents::Declarations;
use hearth_types::machine::{ExecProbe, HttpProbe, Probe, literal};
use hearth_types::{App, labels};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

const DEFAULT_PORT: u16 = 8080;
/// Of several ports that are exposed, these are the likeliest to serve HTTP.
const USUAL_PORTS: [u16; 2] = [DEFAULT_PORT, 80];
const DOCKERS_SECONDS: u32 = 30;

#[derive(clap::Args, Default)]
pub struct Serving {
    /// The port that the app listens on, which it is told in $PORT [default: the Dockerfile's EXPOSE, or else 8080]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The app serves nothing, and gets no port and no URL; --port undoes this
    #[arg(long, conflicts_with_all = ["port", "host", "health_path"])]
    worker: bool,
    /// A path that answers with 200 to 399 when the app is ready, or '' for none [default: the Dockerfile's HEALTHCHECK]
    #[arg(long, value_name = "PATH", value_parser = health_path)]
    health_path: Option<String>,
    /// Serve the app under this host name too, or with NAME- no longer
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
}

fn health_path(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.starts_with('/') { Ok(text.into()) } else { Err("must start with /") }
}

/// The fields that nobody has set, and that so follow the Dockerfile. One that is edited by other means stops following.
struct Followed(Map<String, Value>);

impl Followed {
    fn of(app: &App, is_new: bool) -> Self {
        let spec = &app.spec.template.spec;
        let mut now =
            Map::from_iter([("port".into(), json!(spec.port)), ("readiness".into(), json!(spec.readiness))]);
        let noted =
            app.annotations().get(labels::FROM_DOCKERFILE).and_then(|text| serde_json::from_str(text).ok());
        let noted: Map<String, Value> = noted.unwrap_or_default();
        now.retain(|field, value| is_new || noted.get(field) == Some(value));
        Self(now)
    }

    /// Gives a field the value of its flag, or else the Dockerfile's if it follows that.
    fn set<T: serde::Serialize>(&mut self, name: &str, field: &mut T, flag: Option<T>, declared: T) {
        if let Some(value) = flag {
            self.0.remove(name);
            *field = value;
        } else if let Some(noted) = self.0.get_mut(name) {
            *noted = json!(declared);
            *field = declared;
        }
    }
}

impl Serving {
    /// `declared` is empty if there is no Dockerfile.
    pub fn apply(&self, app: &mut App, is_new: bool, declared: &Declarations) {
        let mut followed = Followed::of(app, is_new);
        let was_worker = app.spec.expose.is_none() && app.spec.template.spec.port.is_none();
        let adds_host = self.host.iter().any(|host| !host.ends_with('-'));
        if self.worker {
            app.spec.expose = None;
        } else if is_new || adds_host || (was_worker && self.port.is_some()) {
            app.spec.expose.get_or_insert_default();
        }
        if let Some(expose) = &mut app.spec.expose {
            for host in self.host.iter().map(|host| host.to_lowercase()) {
                match host.strip_suffix('-') {
                    Some(unwanted) => expose.hosts.retain(|other| other != unwanted),
                    None if expose.hosts.contains(&host) => {}
                    None => expose.hosts.push(host),
                }
            }
        }

        let spec = &mut app.spec.template.spec;
        let port = if self.worker { Some(None) } else { self.port.map(Some) };
        let exposed = app.spec.expose.as_ref().map(|_| exposed_port(declared));
        followed.set("port", &mut spec.port, port, exposed);
        spec.port = spec.port.or(exposed);
        let probe = self.health_path.as_deref().map(http_probe);
        // A worker often shares the image of a server, whose check it could never pass.
        let runs_another_command = spec.port.is_none() && !spec.command.is_empty();
        let check = declared_probe(declared).filter(|_| !runs_another_command);
        followed.set("readiness", &mut spec.readiness, probe, check);
        if self.worker {
            spec.readiness.take_if(|probe| probe.exec.is_none());
        }
        app.annotations_mut().insert(labels::FROM_DOCKERFILE.into(), Value::from(followed.0).to_string());
    }
}

/// What to tell of a port that was chosen among several.
pub fn choice(app: &App, declared: &Declarations) -> Option<String> {
    let ports = declared.tcp_ports();
    let chosen = app.spec.template.spec.port?;
    let is_choice = ports.len() > 1 && Followed::of(app, false).0.contains_key("port");
    is_choice.then(|| {
        format!("the image exposes {} ports, and {chosen} is served; --port names another", ports.len())
    })
}

fn exposed_port(declared: &Declarations) -> u16 {
    let ports = declared.tcp_ports();
    let usual = USUAL_PORTS.into_iter().find(|usual| ports.contains(usual));
    usual.or(ports.first().copied()).unwrap_or(DEFAULT_PORT)
}

fn http_probe(path: &str) -> Option<Probe> {
    let request = HttpProbe { path: Some(path.into()), ..Default::default() };
    (!path.is_empty()).then(|| Probe { http_get: Some(request), ..Default::default() })
}

/// Docker restarts nothing that is unhealthy, so it is no liveness probe. Readiness needs no start period: until it first
/// passes, it is tried often and its failures do not count.
fn declared_probe(declared: &Declarations) -> Option<Probe> {
    let check = declared.healthcheck.as_ref()?;
    let words = match check.test.as_deref()?.split_first()? {
        (form, words) if form == "CMD" => words.to_vec(),
        (form, script) if form == "CMD-SHELL" => [&declared.shell()[..], script].concat(),
        _ => return None,
    };
    let seconds = |nanoseconds: Option<i64>| {
        let seconds = u64::try_from(nanoseconds.unwrap_or(0)).unwrap_or(0).div_ceil(1_000_000_000);
        u32::try_from(seconds).ok().filter(|seconds| *seconds > 0).unwrap_or(DOCKERS_SECONDS)
    };
    Some(Probe {
        exec: Some(ExecProbe { command: words.iter().map(|word| literal(word)).collect() }),
        period_seconds: Some(seconds(check.interval)),
        timeout_seconds: Some(seconds(check.timeout)),
        failure_threshold: check
            .retries
            .and_then(|retries| u32::try_from(retries).ok())
            .filter(|retries| *retries > 0),
        ..Default::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposing(port: &str) -> Declarations {
        let check = json!({"Test": ["CMD-SHELL", "up"], "Interval": 1_500_000_000});
        serde_json::from_value(json!({"ExposedPorts": {port: {}, "53/udp": {}}, "Healthcheck": check}))
            .unwrap()
    }

    #[test]
    fn a_field_follows_the_dockerfile_until_somebody_sets_it() {
        let mut app = App::new("web", Default::default());
        Serving::default().apply(&mut app, true, &exposing("8000/tcp"));
        let probe = app.spec.template.spec.readiness.clone().unwrap();
        assert_eq!(
            (probe.exec.unwrap().command.join(" "), probe.period_seconds),
            ("/bin/sh -c up".into(), Some(2))
        );
        Serving::default().apply(&mut app, false, &exposing("9000/tcp"));
        assert_eq!(app.spec.template.spec.port, Some(9000));

        app.spec.template.spec.readiness = None;
        Serving { port: Some(9000), ..Default::default() }.apply(&mut app, false, &exposing("9000/tcp"));
        Serving::default().apply(&mut app, false, &exposing("3000/tcp"));
        assert_eq!((app.spec.template.spec.port, &app.spec.template.spec.readiness), (Some(9000), &None));
    }

    #[test]
    fn a_worker_with_a_command_of_its_own_does_not_get_the_images_check() {
        let mut app = App::new("jobs", Default::default());
        Serving { worker: true, ..Default::default() }.apply(&mut app, true, &exposing("80"));
        assert!(app.spec.template.spec.readiness.is_some());
        app.spec.template.spec.command = vec!["work".into()];
        Serving::default().apply(&mut app, false, &exposing("80"));
        assert_eq!(app.spec.template.spec.readiness, None);
    }

    #[test]
    fn a_worker_stays_one_until_it_gets_a_port() {
        let mut app = App::new("web", Default::default());
        Serving { health_path: Some("/up".into()), ..Default::default() }.apply(
            &mut app,
            true,
            &exposing("80"),
        );
        Serving { worker: true, ..Default::default() }.apply(&mut app, false, &exposing("80"));
        Serving::default().apply(&mut app, false, &exposing("80"));
        let spec = &app.spec.template.spec;
        assert_eq!((&app.spec.expose, spec.port, &spec.readiness), (&None, None, &None));
        Serving { port: Some(81), ..Default::default() }.apply(&mut app, false, &exposing("80"));
        assert!(app.spec.expose.is_some());
    }
}
