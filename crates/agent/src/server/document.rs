//! The OpenAPI document, made from the API's types.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::api::{LOG_GAP, LOG_NEXT, LOG_START, Operation, Problem, ReadLog};

pub struct Document {
    schemas: SchemaGenerator,
    paths: Value,
}

impl Document {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: json!({}) }
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }

    pub fn json<O: Operation>(&mut self) {
        let reply = json!({ "description": "Done.", "content": self.content::<O::Reply>() });
        self.add::<O>(reply);
    }

    pub fn log(&mut self) {
        let header = |about| json!({ "description": about, "schema": { "type": "string" } });
        self.add::<ReadLog>(json!({
            "description": "The output.",
            "content": { "application/octet-stream": {} },
            "headers": {
                LOG_START: header("Where the body begins."),
                LOG_NEXT: header("Where the output goes on. Absent once the job has ended."),
                LOG_GAP: header("Present if a size cap or `last` has removed output since `from`."),
            },
        }));
    }

    fn add<O: Operation>(&mut self, reply: Value) {
        let fields = O::json_schema(&mut self.schemas).to_value();
        let mut parameters = Vec::new();
        if O::PATH.contains("{id}") {
            let schema = self.schemas.subschema_for::<O::Target>();
            parameters.push(json!({ "name": "id", "in": "path", "required": true, "schema": schema }));
        }
        let refusal = json!({ "description": "Refused, or failed.", "content": self.content::<Problem>() });
        let mut operation = json!({
            "operationId": O::schema_name(),
            "description": fields["description"],
            "responses": { "200": reply, "4XX": refusal, "5XX": refusal },
        });
        if O::has_body() {
            operation["requestBody"] = json!({ "content": self.content::<O>() });
        } else {
            parameters.extend(fields["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
                json!({ "name": name, "in": "query", "description": schema["description"], "schema": not_null(schema) })
            }));
        }
        operation["parameters"] = parameters.into();
        self.paths[O::PATH][O::METHOD.as_str().to_ascii_lowercase()] = operation;
    }

    pub fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "jobcell agent", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": { "schemas": self.schemas.take_definitions(true) },
        })
    }
}

/// A query has no null: an optional field is left out.
fn not_null(schema: &Value) -> Value {
    let mut schema = schema.get("anyOf").map_or(schema, |choices| &choices[0]).clone();
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|name, value| name != "description" && !value.is_null());
        if let Some(types @ Value::Array(_)) = fields.get_mut("type") {
            *types = types[0].take();
        }
    }
    schema
}
