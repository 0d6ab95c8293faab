//! Evaluates rules within a limit on their cost.
//!
//! The library counts nothing. So a compiled rule passes each value that it makes or copies through [`CHARGE`], and each call of a
//! function through [`CALL`]. A step is about the work of copying one number.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr};
use kube_cel::cel::extractors::IntoFunction;
use kube_cel::cel::objects::{Key, OptionalValue};
use kube_cel::cel::{Context, ExecutionError, FunctionContext, IdedExpr, ResolveResult, Value};

use super::values;

/// For all the rules of one write.
pub const MOST_STEPS: u64 = 5_000_000;
/// `CHARGE(value)` gives the value.
pub const CHARGE: &str = "@charge";
/// `CALL(call, operands...)` makes the call, in which [`operand_name`] stands for each operand.
pub const CALL: &str = "@call";
const BYTES_PER_STEP: usize = 32;
/// Compiling a regular expression.
const REGEX_STEPS: u64 = 500;
/// The parser and the interpreter recurse, with large frames. Only what is used of this is ever backed by memory.
const STACK_BYTES: usize = 256 << 20;

thread_local! {
    /// `None` once a charge has failed.
    static STEPS_LEFT: Cell<Option<u64>> = const { Cell::new(None) };
}

type Function = Box<dyn Fn(&mut FunctionContext<'_, '_>) -> ResolveResult + Send + Sync>;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    let own: [(&str, Function); 5] = [
        (CHARGE, Box::new(|call| charged(values::only_operand(call)?))),
        (CALL, Box::new(metered_call)),
        ("dyn", Box::new(values::only_operand)),
        ("type", Box::new(values::type_name)),
        ("size", Box::new(values::size)),
    ];
    for (name, function) in own {
        context.add_function(name, IntoFunction::<Function>::into_function(function));
    }
    context
});

/// Shows that the steps of this thread are being counted.
pub struct Budget(());

impl Budget {
    pub fn spend_on<T>(work: impl FnOnce(&Self) -> T) -> T {
        STEPS_LEFT.set(Some(MOST_STEPS));
        stacker::grow(STACK_BYTES, || work(&Self(())))
    }

    pub fn is_spent(&self) -> bool {
        STEPS_LEFT.get().is_none()
    }

    pub fn evaluate(&self, expression: &IdedExpr, scope: &Context<'_>) -> Result<Value, String> {
        match catch_unwind(AssertUnwindSafe(|| scope.resolve(expression))) {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err("an operation that is not supported".into()),
        }
    }
}

pub fn scope(own: Value) -> Context<'static> {
    let mut scope = FUNCTIONS.new_inner_scope();
    bind(&mut scope, "self", own);
    scope
}

pub fn bind(scope: &mut Context<'_>, name: &str, value: Value) {
    // If this fails, so does the rule's first step.
    let _ = spend(steps_of(&value));
    scope.add_variable_from_value(name, value);
}

pub fn is_function(name: &str) -> bool {
    let call = IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args: Vec::new() }),
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| FUNCTIONS.resolve(&call)));
    !matches!(outcome, Ok(Err(ExecutionError::UndeclaredReference(_))))
}

pub fn operand_name(index: usize) -> String {
    format!("@{index}")
}

fn spend(steps: u64) -> Result<(), ExecutionError> {
    let left = STEPS_LEFT.get().and_then(|left| left.checked_sub(steps));
    STEPS_LEFT.set(left);
    left.map(drop).ok_or_else(|| ExecutionError::function_error(CHARGE, "the cost limit is reached"))
}

fn charged(value: Value) -> ResolveResult {
    spend(steps_of(&value))?;
    Ok(value)
}

fn steps_of(value: &Value) -> u64 {
    let of_bytes = |length: usize| (length / BYTES_PER_STEP) as u64;
    let of_key = |key: &Key| if let Key::String(name) = key { 1 + of_bytes(name.len()) } else { 1 };
    1 + match value {
        Value::String(text) => of_bytes(text.len()),
        Value::Bytes(bytes) => of_bytes(bytes.len()),
        Value::List(items) => items.iter().map(steps_of).sum(),
        Value::Map(entries) => entries.map.iter().map(|(key, value)| of_key(key) + steps_of(value)).sum(),
        Value::Opaque(opaque) => {
            opaque.downcast_ref::<OptionalValue>().and_then(OptionalValue::value).map_or(0, steps_of)
        }
        _ => 0,
    }
}

fn metered_call(outer: &mut FunctionContext<'_, '_>) -> ResolveResult {
    let [call @ IdedExpr { expr: Expr::Call(CallExpr { func_name, .. }), .. }, operands @ ..] = outer.args
    else {
        return Err(ExecutionError::NoSuchOverload);
    };
    let operands: Vec<Value> =
        operands.iter().map(|operand| outer.ptx.resolve(operand)).collect::<Result<_, _>>()?;
    spend(steps_of_call(func_name, &operands))?;
    let mut scope = outer.ptx.new_inner_scope();
    for (index, operand) in operands.into_iter().enumerate() {
        scope.add_variable_from_value(operand_name(index), operand);
    }
    charged(scope.resolve(call)?)
}

/// Beyond reading its operands. These are the functions whose work or result can be much larger than those.
fn steps_of_call(function: &str, operands: &[Value]) -> u64 {
    let parts = |value: &Value| match value {
        Value::String(text) => text.len() as u64 + 1,
        Value::List(items) => items.len() as u64 + 1,
        _ => 1,
    };
    match (function, operands) {
        ("replace", [text, Value::String(old), new, ..]) => {
            let Value::String(text) = text else { return 0 };
            (text.matches(old.as_str()).count() as u64).saturating_mul(steps_of(new))
        }
        ("join" | "sets.contains" | "sets.equivalent" | "sets.intersects", [list, other]) => {
            parts(list).saturating_mul(steps_of(other))
        }
        ("distinct", [list]) => parts(list).saturating_mul(steps_of(list)),
        ("indexOf" | "lastIndexOf", [text, part, ..]) => parts(text).saturating_mul(steps_of(part)),
        ("matches" | "find", [text, pattern]) => REGEX_STEPS + steps_of(text).saturating_mul(parts(pattern)),
        ("findAll", [text, pattern, ..]) => REGEX_STEPS + parts(text).saturating_mul(parts(pattern)),
        ("split", [text, ..]) => parts(text),
        ("format", [Value::String(format), ..]) => {
            let precisions = format
                .split("%.")
                .skip(1)
                .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok());
            precisions.fold(0, u64::saturating_add)
        }
        ("lists.range", [Value::Int(length)]) => length.unsigned_abs(),
        _ => 0,
    }
}
