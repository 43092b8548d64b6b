package transport

import (
	"bytes"

	"github.com/dynabox/dynabox/internal/table"
)

// ParseScheduleRecords returns the valid pointers that a DynamoDB stream event inserts, and the message bodies of an SQS
// event. It stops at a syntax error, which [ParsePendingRecords] reports.
func ParseScheduleRecords(payload []byte, schema table.Schema) (pointers []table.SchedulePointer, bodies []string) {
	if !bytes.Contains(payload, []byte(table.DuePrefix)) && !bytes.Contains(payload, []byte(`"aws:sqs"`)) {
		return nil, nil
	}
	parser := newStreamParser(payload, schema)
	for name := range parser.ReadMembers {
		if string(name) != "Records" {
			continue
		}
		for range parser.ReadElements {
			var isInsert bool
			var image table.Item
			for name := range parser.ReadMembers {
				switch string(name) {
				case "body":
					bodies = append(bodies, string(parser.ReadString()))
				case "eventName":
					isInsert = string(parser.ReadString()) == "INSERT"
				case "dynamodb":
					image = parser.readNewImage()
				}
			}
			if pointer := schema.ParseStoredPointer(image); isInsert && !pointer.IsDamaged() {
				pointers = append(pointers, pointer.SchedulePointer)
			}
		}
	}
	return pointers, bodies
}

// readNewImage returns the string attributes of a stream record's NewImage, except the CloudEvent.
func (p *streamParser) readNewImage() table.Item {
	attributes := map[string]string{}
	for name := range p.ReadMembers {
		if string(name) != "NewImage" {
			continue
		}
		for name := range p.ReadMembers {
			if name := string(name); name != table.CloudEventAttribute {
				attributes[name], _ = p.readStringAttribute()
			}
		}
	}
	return table.NewStringItem(attributes)
}
