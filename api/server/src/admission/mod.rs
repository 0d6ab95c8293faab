//! Turns what a client sent into what is stored, or says what is wrong with it. Nothing here does I/O.

mod built_in;
mod decode;
mod metadata;
mod own;
mod rbac;

use hearth_types::name::Verdict;
use hearth_types::validation::{Problem, Problems};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The rules of one kind.
pub trait Admit: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned {
    const NAME: fn(&str) -> Verdict;

    /// Fills in what the server decides, and reports what is wrong. `stored` is `None` on creation.
    /// It also runs as an object is marked deleted, and then may not object.
    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems);
}

/// An object that passed, with the paths of the fields that its kind does not have.
pub struct Admitted {
    pub object: Value,
    pub unknown_fields: Vec<String>,
}

/// [`Admit`] without the type.
#[derive(Clone, Copy)]
pub struct Rules(fn(&mut Value, Option<&Value>) -> Result<Admitted, Refused>);

/// An object that did not pass. A misspelt field often explains a missing one, so those are kept too.
pub struct Refused {
    pub problems: Vec<Problem>,
    pub unknown_fields: Vec<String>,
}

impl Rules {
    /// For a kind that is not stored.
    pub const NONE: Self = Self(|_, _| Err(Refused { problems: Vec::new(), unknown_fields: Vec::new() }));

    pub fn of<K: Admit>() -> Self {
        Self(admit::<K>)
    }

    /// Any change must have been made to `object` already: this adds only what the server owns. `object` loses its nulls.
    pub fn admit(self, object: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
        self.0(object, stored)
    }
}

fn admit<K: Admit>(object: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
    let (decoded, unknown_fields) = decode::typed::<K>(object);
    let checked = decoded.and_then(|mut object| {
        // If the stored object no longer decodes, any valid one may replace it.
        let stored = stored.and_then(|stored| K::deserialize(stored).ok());
        let mut problems = Problems::default();
        problems.within("metadata", |problems| {
            metadata::admit(object.meta_mut(), stored.as_ref().map(K::meta), K::NAME, problems);
        });
        object.admit(stored.as_ref(), &mut problems);
        let written = json!(object);
        // Some times can be read and written, but not read again.
        if let Err(error) = K::deserialize(&written) {
            problems.forbidden("", format_args!("it would not read back: {error}"));
        }
        problems.into_result().map(|()| written)
    });
    match checked {
        Ok(object) => Ok(Admitted { object, unknown_fields }),
        Err(problems) => Err(Refused { problems, unknown_fields }),
    }
}
