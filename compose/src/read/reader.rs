//! Reads compose files into one model, with what they extend and include.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hearth_types::text;
use serde_json::{Value, json};

use super::interpolate::{Expander, Variables};
use super::shape::Shaper;
use super::{dotenv, merge, schema, yaml};
use crate::error::{Error, Places, Result};
use crate::files::{self, Files, Kind};
use crate::project::{SECTIONS, entries, texts};

const FILE_BYTES: usize = 1 << 20;
/// Of files that are read, and of services that are extended.
const MOST_STEPS: usize = 1000;
const MOST_LEVELS: usize = 32;

pub struct Reader<'a> {
    files: &'a dyn Files,
    /// The project's folder, from which messages name files.
    folder: &'a Path,
    home: Option<&'a str>,
    pub expander: Expander,
    pub notes: Vec<Error>,
    texts: HashMap<PathBuf, String>,
    steps: usize,
}

#[derive(Default)]
pub struct Model {
    pub value: Value,
    pub places: Places,
    /// The keys that had `!reset` or `!override`.
    tagged: Vec<Vec<String>>,
}

/// What a file is read with.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub variables: &'a Variables,
    /// How many `extends` and `include` have led here.
    pub level: usize,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a dyn Files, folder: &'a Path, home: Option<&'a str>) -> Self {
        Self {
            files,
            folder,
            home,
            expander: Expander::default(),
            notes: Vec::new(),
            texts: HashMap::new(),
            steps: 0,
        }
    }

    pub fn name_of(&self, path: &Path) -> String {
        files::relative(self.folder, path)
    }

    pub fn has_file(&self, path: &Path) -> bool {
        !self.files.entry(path).is_ok_and(|found| found.is_none_or(|found| found.kind == Kind::Folder))
    }

    /// With `\n` at the end of each line. A file is read once, since it may be a pipe.
    fn text(&mut self, path: &Path) -> Result<String> {
        if let Some(known) = self.texts.get(path) {
            return Ok(known.clone());
        }
        let name = self.name_of(path);
        let bytes = files::read(self.files, path, FILE_BYTES)
            .map_err(|error| Error::general(format!("cannot read {name}: {error}")))?;
        let text =
            text::decode(&bytes).whole().map_err(|error| Error::new(&name, error.line, error.cause))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if text.lines().any(|line| line.starts_with("sops_mac=ENC[")) {
            return Err(Error::new(
                &name,
                1,
                "it is encrypted with SOPS, which only a GitSync opens; give what `sops --decrypt` prints",
            ));
        }
        self.texts.insert(path.into(), text.clone());
        Ok(text)
    }

    pub fn documents(&mut self, path: &Path) -> Result<Vec<(Value, Places)>> {
        let mut documents = yaml::documents(&self.name_of(path), &self.text(path)?)?;
        documents.retain(|(value, _)| !value.is_null());
        Ok(documents)
    }

    /// The variables of these files, of which the last wins. `outer` wins over all.
    pub fn variables(&mut self, paths: &[PathBuf], outer: &Variables) -> Result<Variables> {
        let mut variables = Variables::new();
        for path in paths {
            let text = self.text(path)?;
            let found = dotenv::parse(&self.name_of(path), &text, &[outer, &variables], &mut self.expander)?;
            variables.extend(found);
        }
        variables.extend(outer.clone());
        Ok(variables)
    }

    /// Each file overrides those before it.
    pub fn project(&mut self, paths: &[PathBuf], scope: Scope<'_>) -> Result<Model> {
        let mut whole = Model { value: json!({}), ..Default::default() };
        for path in paths {
            for mut model in self.models(path, scope)? {
                let mut services = json!({});
                for (name, _) in entries(&model.value["services"]) {
                    services[name] = self.extended(&model, name, scope)?;
                }
                model.value["services"] = services;
                self.include(&mut model, scope)?;
                for keys in &model.tagged {
                    merge::remove(&mut whole.value, keys);
                }
                merge::merge(&mut whole.value, model.value, "");
                whole.places.0.extend(model.places.0);
            }
        }
        for (name, service) in whole.value["services"].as_object_mut().into_iter().flatten() {
            merge::drop_repeats(service);
            self.resolve_variables(name, service, &whole.places, scope.variables)?;
        }
        Ok(whole)
    }

    /// The documents of one file, in their long forms.
    fn models(&mut self, path: &Path, scope: Scope<'_>) -> Result<Vec<Model>> {
        let mut models = Vec::new();
        for (mut value, places) in self.documents(path)? {
            if !value.is_object() || (value.get("apiVersion").is_some() && value.get("kind").is_some()) {
                return Err(places.error(&[], "this is no compose file, which is a map with `services`"));
            }
            let tagged = merge::take_tags(&mut value);
            self.expander.value(&mut value, scope.variables).map_err(|fault| places.locate(fault))?;
            let mut shaper =
                Shaper { folder: scope.folder, home: self.home, keys: Vec::new(), notes: Vec::new() };
            let mut value = shaper.conform(value, &schema::FILE).map_err(|fault| places.locate(fault))?;
            for (keys, note) in shaper.notes {
                self.notes.push(places.error(&Vec::from_iter(keys.iter().map(String::as_str)), note));
            }
            merge::remove(&mut value, &["version".into()]);
            models.push(Model { value, places, tagged });
        }
        Ok(models)
    }

    /// The level after one more `extends` or `include`.
    fn step(&mut self, scope: Scope<'_>) -> Result<usize, &'static str> {
        self.steps += 1;
        if scope.level >= MOST_LEVELS || self.steps > MOST_STEPS {
            return Err(
                "it leads round in a circle, or through more than 32 others, or is one of more than 1,000",
            );
        }
        Ok(scope.level + 1)
    }

    fn extended(&mut self, model: &Model, name: &str, scope: Scope<'_>) -> Result<Value> {
        let mut service = model.value["services"][name].clone();
        let Some(extends) = service.as_object_mut().and_then(|fields| fields.remove("extends")) else {
            return Ok(service);
        };
        let refuse = |why: &str| model.places.error(&["services", name, "extends"], why);
        let scope = Scope { level: self.step(scope).map_err(refuse)?, ..scope };
        let other = extends["service"].as_str().ok_or_else(|| refuse("it needs its `service`"))?;
        let has_it = |model: &Model| model.value["services"].get(other).is_some();
        let missing = || refuse(&format!("there is no service {other}"));
        let mut base = match extends["file"].as_str().map(Path::new) {
            Some(file) => {
                let scope = Scope { folder: file.parent().unwrap_or(file), ..scope };
                let models = self.models(file, scope).map_err(|error| blame(error, &refuse))?;
                self.extended(models.iter().find(|model| has_it(model)).ok_or_else(missing)?, other, scope)?
            }
            None if has_it(model) => self.extended(model, other, scope)?,
            None => return Err(missing()),
        };
        for keys in &model.tagged {
            if let [section, service, inner @ ..] = &keys[..]
                && section == "services"
                && service == name
            {
                merge::remove(&mut base, inner);
            }
        }
        merge::merge(&mut base, service, "");
        merge::drop_repeats(&mut base);
        Ok(base)
    }

    /// Each is a project of its own, with its own folder and variables. The file that includes it may override it.
    fn include(&mut self, model: &mut Model, scope: Scope<'_>) -> Result<()> {
        let Some(Value::Array(items)) =
            model.value.as_object_mut().and_then(|fields| fields.remove("include"))
        else {
            return Ok(());
        };
        let mut included = Model { value: json!({}), ..Default::default() };
        let refuse = |why: &str| model.places.error(&["include"], why);
        for item in items {
            let level = self.step(scope).map_err(refuse)?;
            let paths = Vec::from_iter(texts(&item["path"]).map(PathBuf::from));
            let beside = paths
                .first()
                .and_then(|first| first.parent())
                .ok_or_else(|| refuse("it needs its `path`"))?;
            let folder = item["project_directory"].as_str().map_or(beside, Path::new);
            let mut env_files = Vec::from_iter(texts(&item["env_file"]).map(PathBuf::from));
            if env_files.is_empty() && self.has_file(&folder.join(".env")) {
                env_files.push(folder.join(".env"));
            }
            let variables =
                &self.variables(&env_files, scope.variables).map_err(|error| blame(error, &refuse))?;
            let part = self
                .project(&paths, Scope { folder, variables, level })
                .map_err(|error| blame(error, &refuse))?;
            for section in SECTIONS {
                for (name, value) in entries(&part.value[section]) {
                    if included.value[section].get(name).is_some_and(|earlier| earlier != value) {
                        return Err(refuse(&format!("two of the files have {section}.{name}")));
                    }
                    included.value[section][name] = value.clone();
                }
            }
            included.places.0.extend(part.places.0);
        }
        merge::merge(&mut included.value, model.value.take(), "");
        included.places.0.extend(std::mem::take(&mut model.places.0));
        model.value = included.value;
        model.places = included.places;
        Ok(())
    }

    /// Gives variables without a value that of the project. A service that no profile runs may lack its `env_file`, so
    /// those are read later.
    fn resolve_variables(
        &self,
        name: &str,
        service: &mut Value,
        places: &Places,
        variables: &Variables,
    ) -> Result<()> {
        for pointer in ["/environment", "/build/args"] {
            for (key, value) in
                service.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten()
            {
                if key.contains(['=', '\0']) || value.as_str().is_some_and(|value| value.contains('\0')) {
                    return Err(places.error(
                        &["services", name, "environment"],
                        "a name has `=` in it, or a variable a NUL",
                    ));
                }
                if let Some(inherited) = variables.get(key).filter(|_| value.is_null()) {
                    *value = inherited.as_str().into();
                }
            }
        }
        Ok(())
    }

    /// Adds the variables of a service's `env_file` to its `environment`, and its `label_file` to its `labels`.
    pub fn read_env_files(
        &mut self,
        name: &str,
        service: &mut Value,
        places: &Places,
        variables: &Variables,
    ) -> Result<()> {
        let own = entries(&service["environment"])
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        let own = Variables::from_iter(own);
        for (key, target) in [("env_file", "environment"), ("label_file", "labels")] {
            let Some(Value::Array(listed)) = service.as_object_mut().and_then(|fields| fields.remove(key))
            else {
                continue;
            };
            let refuse = |why: &str| places.error(&["services", name, key], why);
            let mut found = Variables::new();
            for file in listed {
                let path = Path::new(
                    file["path"].as_str().or(file.as_str()).ok_or_else(|| refuse("it needs its `path`"))?,
                );
                if file["required"] == false && !self.has_file(path) {
                    continue;
                }
                let text = self.text(path).map_err(|error| blame(error, &refuse))?;
                let more = match file["format"].as_str() {
                    Some(_) => dotenv::parse_raw(&text, variables),
                    None => dotenv::parse(
                        &self.name_of(path),
                        &text,
                        &[variables, &own, &found],
                        &mut self.expander,
                    )?,
                };
                found.extend(more);
            }
            for (key, value) in found {
                if service[target].get(&key).is_none() {
                    service[target][key] = value.into();
                }
            }
        }
        Ok(())
    }
}

/// A file that cannot be read is blamed on the key that names it.
fn blame(error: Error, key: &dyn Fn(&str) -> Error) -> Error {
    if error.file.is_empty() { key(&error.message) } else { error }
}
