//! Files shaped like those that MCP servers keep, and the ways in which users save them.

/// Like Task Master's `tasks.json`: tasks with numeric ids, under a tag.
pub const TASKS: &str = r#"{
  "master": {
    "tasks": [
      {
        "id": 10,
        "title": "Set up the caf\u00e9's site",
        "status": "done",
        "priority": "low",
        "hours": 1.50,
        "dependencies": [],
        "subtasks": [{ "id": 1, "title": "Buy a name" }]
      },
      {
        "id": 2,
        "title": "Write the menu",
        "status": "pending",
        "priority": "medium",
        "dependencies": [
          10
        ]
      }
    ],
    "metadata": {
      "description": "The main line"
    }
  },
  "feature/x": {
    "tasks": []
  }
}
"#;

/// An `issues.jsonl`, to which programs in two languages have written.
pub const ISSUES: &str = r#"{"id":"bd-9","title":"Escape \u003cb\u003e","status":"open","priority":1}
{"id": "bd-10", "title": "Zoë's \"bug\"", "status": "open", "inode": 18446744073709551615}
{"id":"bd-1","status":"blocked","dependencies":[{"depends_on_id":"bd-9"}],"cost":1.10}
"#;

/// A `memory.jsonl`: entities have a `name`, and the relations between them no id at all.
pub const MEMORY: &str = r#"{"type":"entity","name":"Ada","entityType":"person","observations":["Likes tea"]}
{"type":"entity","name":"Bob","entityType":"person","observations":[]}
{"type":"relation","from":"Ada","to":"Bob","relationType":"knows"}
"#;

/// Clean, with CRLF, with a byte-order mark, with blank lines, with no final newline, and with all that.
pub const MANNERS: [fn(&str) -> String; 6] = [
    |text| text.into(),
    |text| text.replace('\n', "\r\n"),
    |text| format!("\u{feff}{text}"),
    |text| format!("\n{}", text.replace('\n', "\n \n")),
    |text| text.trim_end().into(),
    |text| format!("\u{feff}\r\n{}", text.trim_end().replace('\n', "\r\n\r\n")),
];
