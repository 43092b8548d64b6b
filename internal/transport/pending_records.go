package transport

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/dynabox/dynabox/internal/jsonvalue"
	"github.com/dynabox/dynabox/internal/table"
)

// ParsePendingRecords yields the inserted pending items of a DynamoDB stream event while it parses payload, and skips
// all other records. An error is yielded last, and never quotes payload.
func ParsePendingRecords(payload []byte, schema table.Schema) iter.Seq2[table.Record, error] {
	return func(yield func(table.Record, error) bool) {
		parser := newStreamParser(payload, schema)
		err := errors.New(`it has no "Records" array`)
		for name := range parser.ReadMembers {
			if string(name) != "Records" || parser.PeekKind() != '[' {
				continue
			}
			err = nil
			for range parser.ReadElements {
				if record, isPending := parser.readRecord(); isPending && !yield(record, nil) {
					return
				}
			}
		}
		if parser.HasFailed() {
			err = fmt.Errorf("invalid JSON after byte %d of %d", parser.GetOffset(), len(payload))
		}
		if err != nil {
			yield(table.Record{}, fmt.Errorf("the payload is not a DynamoDB stream event: %w", err))
		}
	}
}

// streamParser reads the records of a table with that schema.
type streamParser struct {
	*jsonvalue.Reader
	schema table.Schema
}

func newStreamParser(payload []byte, schema table.Schema) *streamParser {
	return &streamParser{jsonvalue.NewReader(payload), schema}
}

func (p *streamParser) readRecord() (record table.Record, isPending bool) {
	var isInsert bool
	var keys jsontext.Value
	for name := range p.ReadMembers {
		switch string(name) {
		case "eventName":
			isInsert = string(p.ReadString()) == "INSERT"
		case "dynamodb":
			for name := range p.ReadMembers {
				switch string(name) {
				case "Keys":
					keys = p.ReadValue()
				case "NewImage":
					p.readImage(&record.Pending)
				case "SequenceNumber":
					record.SequenceNumber = string(p.ReadString())
				}
			}
		}
	}
	if keys != nil && (record.Key.Partition == "" || record.Key.Sort == "") { // a new image includes the key
		newStreamParser(keys, p.schema).readImage(&record.Pending)
	}
	return record, !p.HasFailed() && isInsert && strings.HasPrefix(record.Key.Partition, table.PendingPrefix) && record.Key.Sort != ""
}

func (p *streamParser) readImage(pending *table.Pending) {
	for name := range p.ReadMembers {
		switch string(name) {
		case p.schema.PartitionKey:
			pending.Key.Partition, _ = p.readStringAttribute()
		case p.schema.SortKey:
			pending.Key.Sort, _ = p.readStringAttribute()
		case table.CloudEventAttribute:
			pending.CloudEvent, pending.QuotedCloudEvent = p.readStringAttribute()
		case table.SinceAttribute:
			since, _ := p.readStringAttribute()
			pending.Since, _ = time.Parse(time.RFC3339, since)
		}
	}
}

// readStringAttribute returns the text and its JSON string within the payload, or zero values unless the type is S.
func (p *streamParser) readStringAttribute() (text string, quoted []byte) {
	for attributeType := range p.ReadMembers {
		if string(attributeType) == "S" {
			value := p.ReadValue()
			content, _ := p.Unquote(value) // an invalid string is an absent one
			if text, quoted = string(content), nil; text != "" {
				quoted = value
			}
		}
	}
	return text, quoted
}
