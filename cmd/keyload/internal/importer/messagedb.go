package importer

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// messageRow is a row of Message DB's messages table, or one that its functions return.
type messageRow struct {
	ID             string         `json:"id"`
	StreamName     string         `json:"stream_name,case:ignore"`
	Type           string         `json:"type"`
	Position       *counter       `json:"position"`
	GlobalPosition *counter       `json:"global_position,case:ignore"`
	Data           jsontext.Value `json:"data"`
	Metadata       jsontext.Value `json:"metadata"`
	Time           string         `json:"time"`
}

func parseMessageDB(record []byte, c *chunk) (err error) {
	var row messageRow
	if err := json.Unmarshal(record, &row, onlyKnownFields); err != nil {
		return err
	}
	event := inStream(row.StreamName)
	switch {
	case row.StreamName == "" || row.Data == nil:
		return errors.New("the row lacks stream_name or data; select every column")
	case row.Type == "Recorded" && isBookkeeping(event.Set):
		return c.skip()
	}
	event.Id, event.Type = row.ID, row.Type
	event.Data, event.Headers = column(row.Data), unlessNull(column(row.Metadata))
	if event.Occurred, err = sourceTime("time", row.Time, zonedOrUTC); err != nil {
		return err
	}
	return c.add(event, row.Position)
}

// isBookkeeping recognizes the categories of consumers' positions and of entities' snapshots, such
// as account:command+position. Their numbers mean nothing outside Message DB.
func isBookkeeping(category string) bool {
	_, list, _ := strings.Cut(category, ":")
	types := strings.Split(list, "+")
	return slices.Contains(types, "position") || slices.Contains(types, "snapshot")
}

// column undoes the cast to text that Message DB's functions apply to a jsonb column.
func column(value jsontext.Value) jsontext.Value {
	if inner := unquoted(value); value.Kind() == '"' && (inner.Kind() == '{' || inner.Kind() == '[') && inner.IsValid() {
		return inner
	}
	return value
}
