package verbs

// A wording is what the catalog cannot know about a verb. An operation needs none to get its verb,
// whose arguments are then its required fields.
type wording struct {
	// args names the fields that arguments fill, in order. A list takes all that remain.
	args string
	// examples has one a line, each to follow the verb.
	examples string
}

// nouns are in the order in which help lists them.
var nouns = []struct{ name, summary string }{
	{"documents", "Put, read, query and delete documents"},
	{"streams", "Append to, read and trim the streams of a set"},
	{"topics", "Publish to, read and trim topics"},
	{"events", "Read or follow all events of a partition"},
	{"queues", "Enqueue, receive and inspect jobs"},
	{"groups", "Share a topic's or a set's events among workers"},
	{"schedules", "Enqueue jobs by cron lines"},
	{"backlogs", "See which partitions have unfinished or stuck work"},
	{"event-feeds", "Read several sets and topics across partitions, durably"},
	{"inbox", "Mark messages from outside as handled"},
	{"checks", "See whether what was read is still so"},
	{"receipts", "Look up the outcome of a command"},
	{"resources", "List, configure and delete collections, sets, topics and queues"},
	{"partitions", "List and delete partitions"},
	{"databases", "List and delete databases"},
	{"pins", "See what keeps events from being purged"},
	{"principals", "Say who may do what"},
	{"keys", "Create and revoke keys"},
	{"cluster", "Inspect and maintain the members"},
}

// rewordings take the place of descriptions that do not fit the command line.
var rewordings = map[string]string{
	"commit":        "Changes documents, appends events and enqueues jobs in one atomic step. Sent again under the same\n--command-id, it returns the same receipt and does nothing twice. BODY is a request, or just its list\nof mutations.",
	"streams/read":  "Reads a page of a stream, forward or backward.",
	"streams/purge": "Drops a stream's oldest events, however many they are.",
	"streams/erase": "Removes the bodies of a stream's events, or some of their fields and tags, and its snapshot. The events stay.",
	"topics/read":   "Reads a page of a topic, forward or backward.",
	"topics/purge":  "Drops a topic's oldest events, however many they are.",
	"topics/erase":  "Removes the bodies of a topic's events, or some of their fields and tags. The events stay.",

	"--events": "A list of events, instead of TYPE and DATA.",
	"--data":   "Any JSON value.",
}

var wordings = map[string]wording{
	"commit": {"body", `@order.json --command-id place-order-1
'[{"put_document": {"collection": "orders", "id": "order-1", "data": {"status": "placed"}}}, {"enqueue": {"queue": "emails", "data": {"order": "order-1"}}}]'`},
	"checks/verify": {"", `'{"collection": "orders", "id": "order-1", "expected_revision": 1}'`},
	"receipts/get":  {"command_id", "place-order-1"},

	"documents/put":      {"", `orders order-1 '{"status": "placed"}' --expected-revision 0` + "\norders order-1 @order.json"},
	"documents/get":      {"collection id", "orders order-1\n" + `users --unique '/email="ada@example.com"'`},
	"documents/get-many": {"", "orders order-1 order-2"},
	"documents/erase":    {"", "users user-7"},
	"documents/list":     {"", "orders --prefix order- --all\norders --direction backward --after order-9"},
	"documents/query":    {"", `orders by_status --equal '"open"' --direction backward --limit 20` + "\n" + `orders by_status --equal '"paid"' --from '"2027-01-01T00:00:00Z"' --all`},
	"documents/count":    {"", `orders by_status --equal '"open"'`},
	"documents/delete":   {"", "orders order-1 --expected-revision 1"},

	"streams/append": {"set stream type data", `orders order-1 OrderPlaced '{"total": 42}' --id e1 --expected-revision 0
bookings go Booked '{"student": "ada"}' --tags course:go,student:ada
orders order-1 --events '[{"type": "Packed", "data": {}}, {"type": "Shipped", "data": {}}]'`},
	"streams/read":     {"set stream", "orders order-1\norders order-1 --direction backward --limit 5\norders order-1 --follow"},
	"streams/list":     {"", "orders --all"},
	"streams/replay":   {"", "orders order-1 total --state-schema 1"},
	"streams/snapshot": {"set stream state", `orders order-1 '{"total": 42}' --reducer total --state-schema 1 --revision 1 --expected-version 0`},
	"streams/purge":    {"set stream", "orders order-1 --through 100"},
	"streams/erase":    {"set stream", "users user-7\nusers user-7 --from 3 --through 4\nbookings go --from 7 --through 7 --pointers /data/student,/tags/student:ada"},
	"streams/delete":   {"", "orders order-1"},

	"topics/publish": {"topic type data", `prices PriceChanged '{"sku": "A1", "cents": 950}' --key A1`},
	"topics/read":    {"topic", "prices --after 10\nprices --follow"},
	"topics/purge":   {"topic", "prices --through 100"},
	"topics/erase":   {"topic", "prices --from 3 --through 4"},

	"events/read":   {"", "--sets orders --types OrderPlaced --all\n--query type=Booked,course:go --query student:ada\n--query course:go --direction backward --limit 1"},
	"events/follow": {"", "--start now\n--query course:go"},

	"queues/enqueue": {"", `emails '{"order": "order-1"}' --id confirm-1 --delay 10m
emails '{"cart": "cart-7"}' --delay 1h --unique-key cart-7 --on-duplicate replace --priority -1`},
	"queues/receive": {"", "emails --max 10 --wait 30s\nemails --all-partitions"},
	"queues/ack":     {"", "TOKEN"},
	"queues/nack":    {"", "TOKEN --error 'mailbox is full' --delay 1h\nTOKEN --release --delay 30s"},
	"queues/extend":  {"", "TOKEN 5m"},
	"queues/cancel":  {"", "emails confirm-1"},
	"queues/erase":   {"", "emails welcome-7"},
	"queues/get":     {"", "emails"},
	"queues/list":    {"", "emails dead\nemails blocked"},
	"queues/inspect": {"", "emails confirm-1"},
	"queues/retry":   {"", "emails confirm-1"},
	"queues/pause":   {"", "emails\nemails --partition customer-7"},
	"queues/resume":  {"", "emails"},
	"queues/claim":   {"", "emails confirm-1 2027-01-02T09:00:00.123456Z"},
	"queues/redrive": {"queue ids", "emails confirm-1 confirm-2\nemails --all"},
	"queues/discard": {"queue ids", "emails confirm-1\nemails --all"},

	"groups/create":  {"", "billing --set orders --types OrderPlaced\nalerts --topic prices --start now\nsearch --set orders --all-partitions"},
	"groups/update":  {"", "billing --max-attempts 5 --rate-limit 10/1s\nbilling --reset types"},
	"groups/receive": {"", "billing --max 10 --wait 30s"},
	"groups/ack":     {"", "TOKEN"},
	"groups/nack":    {"", "TOKEN --final --error 'unknown currency'"},
	"groups/extend":  {"", "TOKEN 5m"},
	"groups/get":     {"", "billing"},
	"groups/seek":    {"group", "billing --after 0"},
	"groups/pause":   {"", "billing"},
	"groups/resume":  {"", "billing"},
	"groups/delete":  {"", "billing"},
	"groups/dead":    {"", "billing"},
	"groups/events":  {"", "billing scheduled"},
	"groups/inspect": {"", "billing 17"},
	"groups/wait":    {"group sequences", "billing 17 --wait 10s"},
	"groups/retry":   {"", "billing 17"},
	"backlogs/list":  {"", "--all\n--stuck-for 10m --all"},
	"groups/redrive": {"group sequences", "billing 17 18\nbilling --all"},
	"groups/discard": {"group sequences", "billing 17\nbilling --all"},
	"pins/list":      {"set stream", "orders\n--topic prices"},
	"inbox/mark":     {"", "payments evt-1042"},

	"schedules/put": {"", `nightly '30 2 * * *' reports '{"kind": "sales"}' --time-zone Europe/Berlin
sync '*/10 * * * * *' imports '{}' --skip-overlap`},
	"schedules/get":    {"", "nightly"},
	"schedules/list":   {"", "\n--failing --all-partitions"},
	"schedules/pause":  {"", "nightly"},
	"schedules/resume": {"", "nightly"},
	"schedules/delete": {"", "nightly"},
	"schedules/erase":  {"", "nightly reports"},

	"event-feeds/open":    {"", "audit set:orders topic:prices"},
	"event-feeds/offer":   {"", "audit --limit 10"},
	"event-feeds/ack":     {"", "audit TOKEN"},
	"event-feeds/refresh": {"", "audit"},
	"event-feeds/release": {"", "audit"},
	"event-feeds/get":     {"", "audit"},
	"event-feeds/tail":    {"", "audit --limit 1"},

	"resources/put":  {"", "queue emails --max-attempts 5 --lease 2m\nqueue sms --rate-limit 10/1s --partition-max-leased 2\ncollection users --unique /email --protected /data/email\ncollection orders --add-indexes by_status=/status,/placed"},
	"resources/get":  {"", "queue emails"},
	"resources/list": {"kind", "\nqueue"},

	"resources/delete":  {"", "collection orders-v1"},
	"partitions/delete": {"", "customer-7"},
	"databases/delete":  {"", "staging"},

	"principals/put": {"name grants", "shop 'set:orders=read,write' 'queue:mail-*=write@production'"},
	"keys/create":    {"", "shop"},
	"keys/revoke":    {"", "3f9c2a7d51e08b64"},
	"keys/list":      {"principal", "\nshop"},

	"cluster/remove":   {"", "n3"},
	"cluster/transfer": {"name", "\nn2"},
}

// mutationVerbs gives a verb to each kind of mutation. It is a commit of that one mutation.
var mutationVerbs = []struct{ name, mutation string }{
	{"documents/put", "put_document"}, {"documents/delete", "delete_document"}, {"documents/erase", "erase_document"},
	{"streams/append", "append"}, {"streams/snapshot", "store_snapshot"},
	{"streams/purge", "purge"}, {"streams/erase", "erase"}, {"streams/delete", "delete_stream"},
	{"topics/publish", "publish"}, {"topics/purge", "purge"}, {"topics/erase", "erase"},
	{"queues/enqueue", "enqueue"}, {"queues/cancel", "cancel"}, {"queues/erase", "erase_message"},
	{"queues/ack", "ack"}, {"queues/nack", "nack"}, {"queues/extend", "extend"},
	{"groups/ack", "ack"}, {"groups/nack", "nack"}, {"groups/extend", "extend"},
	{"inbox/mark", "inbox"},
}
