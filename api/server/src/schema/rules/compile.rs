//! Parses a rule, checks the names in it, and rewrites it so that its cost is counted.

use std::panic::catch_unwind;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators,
};
use kube_cel::cel::parser::Parser;

use super::meter::{self, CALL, CHARGE};
use super::values::TYPE_NAMES;
use crate::schema::node::{Compiled, RESOURCE_FIELDS, Schema};

const MOST_BYTES: usize = 8 << 10;
/// A field with one of these names is written `__name__` in a rule.
const KEYWORDS: &str = "as break const continue else false for function if import in let loop namespace null package return true var void while";

/// With a schema, and whether that is a whole object's, it also checks that the fields in the rule exist.
pub fn compile(source: &str, schema: Option<(&Schema, bool)>) -> Result<Compiled, String> {
    if source.len() > MOST_BYTES {
        return Err(format!("it has {} bytes, and the limit is {MOST_BYTES}", source.len()));
    }
    let parsed = catch_unwind(|| {
        Parser::new().enable_optional_syntax(true).parse(source).map_err(|errors| errors.to_string())
    });
    let parsed = parsed.unwrap_or_else(|_| Err("it is not valid CEL".into()))?;
    let own =
        schema.map(|(schema, is_root)| Known { schema, is_resource: is_root || schema.is_embedded_resource });
    let mut compiler =
        Compiler { variables: vec![("self".into(), own), ("oldSelf".into(), own)], uses_old_self: false };
    let expression = compiler.value(parsed)?;
    Ok(Compiled { expression, uses_old_self: compiler.uses_old_self })
}

/// What the schema says of an expression's value.
#[derive(Clone, Copy)]
struct Known<'a> {
    schema: &'a Schema,
    is_resource: bool,
}

impl<'a> Known<'a> {
    fn of(schema: &'a Schema) -> Self {
        Self { schema, is_resource: schema.is_embedded_resource }
    }

    fn field(self, name: &str) -> Result<Option<Self>, String> {
        match self.schema.field(name) {
            _ if self.is_resource && RESOURCE_FIELDS.contains(&name) => Ok(None),
            Some(field) => Ok(Some(Self::of(field))),
            None if self.schema.is_open() => Ok(None),
            None => Err(format!("undefined field '{name}'")),
        }
    }

    fn item(self) -> Option<Self> {
        self.schema.items.as_deref().map(Self::of)
    }
}

struct Compiler<'a> {
    /// The innermost is last.
    variables: Vec<(String, Option<Known<'a>>)>,
    uses_old_self: bool,
}

type Typed<'a> = (IdedExpr, Option<Known<'a>>);

impl<'a> Compiler<'a> {
    /// An expression whose whole value is used, and is paid for.
    fn value(&mut self, expression: IdedExpr) -> Result<IdedExpr, String> {
        Ok(charge(self.place(expression)?.0))
    }

    /// An expression of which only a part may be used.
    fn place(&mut self, expression: IdedExpr) -> Result<Typed<'a>, String> {
        let rewritten = match expression.expr {
            Expr::Ident(name) => return self.variable(name),
            Expr::Select(select) => return self.select(select),
            Expr::Call(call) => return self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(*comprehension)?,
            Expr::List(mut list) => {
                list.elements =
                    list.elements.into_iter().map(|element| self.value(element)).collect::<Result<_, _>>()?;
                Expr::List(list)
            }
            Expr::Map(mut map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err("a map has keys and values".into());
                    };
                    entry.key = self.value(std::mem::take(&mut entry.key))?;
                    entry.value = self.value(std::mem::take(&mut entry.value))?;
                }
                Expr::Map(map)
            }
            literal @ Expr::Literal(_) => literal,
            Expr::Struct(_) | Expr::Unspecified => return Err("a rule cannot make a message".into()),
        };
        Ok((node(rewritten), None))
    }

    fn variable(&mut self, name: String) -> Result<Typed<'a>, String> {
        match self.variables.iter().rfind(|(known, _)| *known == name) {
            Some((_, known)) => {
                self.uses_old_self |= name == "oldSelf";
                Ok((node(Expr::Ident(name)), *known))
            }
            None if TYPE_NAMES.contains(&name.as_str()) => Ok((text(&name), None)),
            None => Err(format!("undeclared reference to '{name}'")),
        }
    }

    /// `a.b` becomes `a["b"]`, which the library does without a copy.
    fn select(&mut self, select: SelectExpr) -> Result<Typed<'a>, String> {
        let (operand, known) = self.place(*select.operand)?;
        let name = unescaped(&select.field);
        let known = known.map(|known| known.field(&name)).transpose()?.flatten();
        if select.test {
            return Ok((
                node(Expr::Select(SelectExpr { operand: operand.into(), field: name, test: true })),
                None,
            ));
        }
        Ok((call(operators::INDEX, vec![operand, text(&name)]), known))
    }

    fn call(&mut self, CallExpr { func_name, target, mut args }: CallExpr) -> Result<Typed<'a>, String> {
        if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&func_name.as_str())
            && let (Some(index), Some(operand)) = (args.pop(), args.pop())
        {
            return self.index(&func_name, operand, index);
        }
        if !func_name.starts_with(char::is_alphabetic) {
            let operands = args.into_iter().map(|argument| self.value(argument)).collect::<Result<_, _>>()?;
            return Ok((call(&func_name, operands), None));
        }
        // In `sets.contains(a, b)`, the part before the dot is part of the function's name.
        let qualified = match target.as_ref().map(|target| &target.expr) {
            Some(Expr::Ident(prefix)) => {
                Some(format!("{prefix}.{func_name}")).filter(|name| meter::is_function(name))
            }
            _ => None,
        };
        let target = target.filter(|_| qualified.is_none());
        let func_name = qualified.unwrap_or(func_name);
        if !meter::is_function(&func_name) {
            return Err(format!("undeclared reference to '{func_name}'"));
        }
        let has_target = target.is_some();
        let operands = target.map(|target| *target).into_iter().chain(args);
        let mut operands: Vec<IdedExpr> =
            operands.map(|operand| self.value(operand)).collect::<Result<_, _>>()?;
        let mut names = (0..operands.len()).map(|index| node(Expr::Ident(meter::operand_name(index))));
        let target = if has_target { names.next().map(Box::new) } else { None };
        operands.insert(0, node(Expr::Call(CallExpr { func_name, target, args: names.collect() })));
        Ok((call(CALL, operands), None))
    }

    fn index(&mut self, operator: &str, operand: IdedExpr, index: IdedExpr) -> Result<Typed<'a>, String> {
        let (operand, known) = self.place(operand)?;
        if operator == operators::INDEX {
            return Ok((call(operator, vec![operand, self.value(index)?]), known.and_then(Known::item)));
        }
        let index = match &index.expr {
            Expr::Literal(LiteralValue::String(name)) if operator == operators::OPT_SELECT => {
                text(&unescaped(name.inner()))
            }
            _ => self.value(index)?,
        };
        // The library's `a.?b` fails where there is no `b`, and its `a[?"b"]` does not. Both copy what they find.
        Ok((charge(call(operators::OPT_INDEX, vec![operand, index])), None))
    }

    fn comprehension(&mut self, parsed: ComprehensionExpr) -> Result<Expr, String> {
        let (range, known) = self.place(parsed.iter_range)?;
        let accu_init = self.value(parsed.accu_init)?;
        let outer = self.variables.len();
        self.variables.push((parsed.accu_var.clone(), None));
        self.variables.push((parsed.iter_var.clone(), known.and_then(Known::item)));
        let rewritten = ComprehensionExpr {
            iter_range: charge(range),
            accu_init,
            loop_cond: self.value(parsed.loop_cond)?,
            loop_step: self.value(parsed.loop_step)?,
            result: self.value(parsed.result)?,
            ..parsed
        };
        self.variables.truncate(outer);
        Ok(Expr::Comprehension(rewritten.into()))
    }
}

/// The name of a field, from the way that a rule has to spell it.
fn unescaped(name: &str) -> String {
    let inner = name.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(keyword) = inner.filter(|inner| KEYWORDS.split(' ').any(|keyword| keyword == *inner)) {
        return keyword.into();
    }
    let parts = name
        .split("__underscores__")
        .map(|part| part.replace("__dot__", ".").replace("__dash__", "-").replace("__slash__", "/"));
    parts.collect::<Vec<_>>().join("__")
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn text(value: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(value.into())))
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.into(), target: None, args }))
}

fn charge(expression: IdedExpr) -> IdedExpr {
    call(CHARGE, vec![expression])
}
