import { open } from "../dialogs.js";
import { time } from "../format.js";
import { payload, preview } from "../payload.js";
import { href } from "../route.js";
import { directory, rowsIn } from "../table.js";
import { empty, facts, heading, trail } from "../ui.js";
import { redactedNotice } from "./events.js";
import { resourceDirectory, settings } from "./resources.js";

/**
 * @param {import("../route.js").View} view
 * @returns {import("../dom.js").Child}
 */
export function documents(view) {
  const { collection } = view.params;
  if (!collection) {
    return [
      heading("Documents", "A collection holds the present state of things, as JSON under an ID."),
      resourceDirectory(view, {
        kind: "collection", page: "documents", title: "Collections", columns: [["Documents", "number", (r) => r.count]],
        none: () => empty("documents", "No collections yet", "A collection exists from its first document.", `keyload documents put orders order-1 '{"status": "placed"}'`),
      }),
    ];
  }
  return [
    trail(collection, ["Documents", href("documents")]),
    directory(view, "Documents", {
      load: (paging) => view.call("documents/list", { collection, ...paging }).then(rowsIn("documents")),
      none: () => empty("documents", "No documents here", "This collection has none in this partition."),
      key: (doc) => doc.id,
      open: (doc) => open("drawer", doc.id, redactedNotice(doc), facts({ Collection: collection, Revision: doc.revision, Written: doc.time }), payload("Data", doc.data)),
      columns: [
        ["ID", "medium name", (doc) => doc.id],
        ["Data", "", preview],
        ["Revision", "number extra", (doc) => doc.revision],
        ["Written", "time extra", (doc) => time(doc.time)],
      ],
    }),
    settings(view, "collection", collection),
  ];
}
