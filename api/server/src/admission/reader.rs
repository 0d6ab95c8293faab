//! Reads a JSON value into a type, and knows where in the value it is.
//!
//! It notes the fields that the type does not have, and says what does not fit in the words of someone who wrote YAML.

use std::cell::RefCell;
use std::fmt;

use hearth_types::validation::{Fault, Problem};
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_json::Value;

const MOST_CHARS: usize = 300;

/// The way from the top of an object to one of its fields.
#[derive(Clone, Debug, Default)]
pub struct FieldPath(pub Vec<Step>);

#[derive(Clone, Debug)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) if depth == 0 => write!(f, "{key}")?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// Gives the first misfit as the error. `on_unknown` hears of each field that the type does not have.
pub fn read<T: DeserializeOwned>(value: &Value, on_unknown: &mut dyn FnMut(FieldPath)) -> Result<T, Problem> {
    let on_unknown = RefCell::new(on_unknown);
    let on_unknown = |path| on_unknown.borrow_mut()(path);
    T::deserialize(Reader { value, place: &Place::Top, on_unknown: &on_unknown })
        .map_err(Misfit::into_problem)
}

#[derive(Debug)]
struct Misfit {
    /// From the field up to the top.
    steps: Vec<Step>,
    /// `None` if the field is missing.
    why: Option<String>,
}

impl Misfit {
    fn must_be(found: impl fmt::Display, wanted: impl fmt::Display) -> Self {
        let found: String = found.to_string().chars().take(MOST_CHARS).collect();
        Self { steps: Vec::new(), why: Some(format!("{found}: must be {wanted}")) }
    }

    fn under(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    fn into_problem(mut self) -> Problem {
        self.steps.reverse();
        let field = FieldPath(self.steps).to_string();
        match self.why {
            Some(why) => Problem { field, fault: Fault::Invalid, message: format!("Invalid value: {why}") },
            None => Problem { field, fault: Fault::Required, message: "Required value".into() },
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.why.as_deref().unwrap_or("a field is missing"))
    }
}

impl std::error::Error for Misfit {}

impl de::Error for Misfit {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { steps: Vec::new(), why: Some(message.to_string().chars().take(MOST_CHARS).collect()) }
    }

    fn invalid_type(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        // That visitor of k8s-openapi gives only the name of its type.
        let wanted = wanted.to_string().replace("IntOrString", "a name or a number");
        Self::must_be(if found == Unexpected::Seq { Unexpected::Other("a list") } else { found }, wanted)
    }

    fn invalid_value(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Self::invalid_type(found, wanted)
    }

    fn unknown_variant(found: &str, variants: &'static [&'static str]) -> Self {
        let variants: Vec<String> = variants.iter().map(|variant| format!("`{variant}`")).collect();
        let wanted = if variants.len() > 2 {
            format!("one of {}", variants.join(", "))
        } else {
            variants.join(" or ")
        };
        Self::must_be(format_args!("`{found}`"), wanted)
    }

    fn missing_field(name: &'static str) -> Self {
        Self { steps: vec![Step::Key(name.into())], why: None }
    }
}

enum Place<'a> {
    Top,
    Key(&'a Place<'a>, &'a str),
    Index(&'a Place<'a>, usize),
}

impl Place<'_> {
    fn path(&self) -> FieldPath {
        let (parent, step) = match self {
            Self::Top => return FieldPath::default(),
            Self::Key(parent, key) => (parent, Step::Key((*key).into())),
            Self::Index(parent, index) => (parent, Step::Index(*index)),
        };
        let mut path = parent.path();
        path.0.push(step);
        path
    }
}

#[derive(Clone, Copy)]
struct Reader<'de, 'a> {
    value: &'de Value,
    place: &'a Place<'a>,
    on_unknown: &'a dyn Fn(FieldPath),
}

impl Reader<'_, '_> {
    fn must_be(&self, wanted: &str) -> Misfit {
        match self.value {
            Value::Null => Misfit::must_be("null", wanted),
            Value::Bool(value) => Misfit::must_be(Unexpected::Bool(*value), wanted),
            Value::Number(number) if number.is_f64() => {
                Misfit::must_be(format_args!("floating point `{number}`"), wanted)
            }
            Value::Number(number) => Misfit::must_be(format_args!("integer `{number}`"), wanted),
            Value::String(text) => Misfit::must_be(Unexpected::Str(text), wanted),
            Value::Array(_) => Misfit::must_be("a list", wanted),
            Value::Object(_) => Misfit::must_be("map", wanted),
        }
    }
}

/// Defines the method that reads one type of whole number.
macro_rules! whole_number {
    ($method:ident, $visit:ident, $wanted:literal) => {
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
            let number = self.value.as_number().and_then(|number| number.as_i128()?.try_into().ok());
            visitor.$visit(number.ok_or_else(|| self.must_be($wanted))?)
        }
    };
}

impl<'de> de::Deserializer<'de> for Reader<'de, '_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (None, Some(number)) => visitor.visit_i64(number),
                (None, None) => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    whole_number!(deserialize_u8, visit_u8, "a whole number from 0 to 255");
    whole_number!(deserialize_u16, visit_u16, "a whole number from 0 to 65535");
    whole_number!(deserialize_u32, visit_u32, "a whole number that is not negative");
    whole_number!(deserialize_u64, visit_u64, "a whole number that is not negative");
    whole_number!(deserialize_i32, visit_i32, "a whole number");
    whole_number!(deserialize_i64, visit_i64, "a whole number");

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_bool(self.value.as_bool().ok_or_else(|| self.must_be("true or false"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.value {
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Bool(_) | Value::Number(_) => Err(self.must_be("a string; put it in quotes")),
            _ => Err(self.must_be("a string")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        let items = self.value.as_array().ok_or_else(|| self.must_be("a list"))?;
        visitor.visit_seq(Items { list: self, items: items.iter().enumerate() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_map(Fields::of(self)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        match self.value {
            Value::String(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Value::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Fields::of(self)?))
            }
            _ => Err(self.must_be("a string")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        (self.on_unknown)(self.place.path());
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier }
}

struct Items<'de, 'a> {
    list: Reader<'de, 'a>,
    items: std::iter::Enumerate<std::slice::Iter<'de, Value>>,
}

impl<'de> SeqAccess<'de> for Items<'de, '_> {
    type Error = Misfit;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Misfit> {
        let Some((index, value)) = self.items.next() else { return Ok(None) };
        let place = Place::Index(self.list.place, index);
        match seed.deserialize(Reader { value, place: &place, on_unknown: self.list.on_unknown }) {
            Ok(item) => Ok(Some(item)),
            Err(misfit) => Err(misfit.under(Step::Index(index))),
        }
    }
}

struct Fields<'de, 'a> {
    map: Reader<'de, 'a>,
    fields: serde_json::map::Iter<'de>,
    /// The one whose key has just been read.
    current: Option<(&'de String, &'de Value)>,
}

impl<'de, 'a> Fields<'de, 'a> {
    fn of(map: Reader<'de, 'a>) -> Result<Self, Misfit> {
        let fields = map.value.as_object().ok_or_else(|| map.must_be("a map"))?;
        Ok(Self { map, fields: fields.iter(), current: None })
    }
}

impl<'de> MapAccess<'de> for Fields<'de, '_> {
    type Error = Misfit;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Misfit> {
        self.current = self.fields.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Misfit> {
        let (key, value) =
            self.current.take().ok_or_else(|| <Misfit as de::Error>::custom("a value has no key"))?;
        let place = Place::Key(self.map.place, key);
        let read = seed.deserialize(Reader { value, place: &place, on_unknown: self.map.on_unknown });
        read.map_err(|misfit| misfit.under(Step::Key(key.clone())))
    }
}
