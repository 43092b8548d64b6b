package transport

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"slices"

	"github.com/dynabox/dynabox/internal/jsonvalue"
)

// ParseLambdaPayload returns the batch that an invocation carries.
func ParseLambdaPayload(payload []byte, sqs *SQS) (Batch, error) {
	messages, err := Parse(payload)
	if err == nil && !slices.ContainsFunc(messages, func(m Message) bool { return m.QueueID == "" }) {
		return sqsBatch{sqs, messages}, nil
	}
	if err == nil && isKafkaPayload(payload) {
		return parseKafkaPayload(payload)
	}
	return directBatch{messages}, err
}

// Parse splits a Lambda payload into its messages. It splits the records of SQS, SNS, DynamoDB Streams and Kinesis,
// and an array from an event bus or pipe. Any other payload is one message, as it would be in an SQS body.
func Parse(payload []byte) ([]Message, error) {
	reader := jsonvalue.NewReader(payload)
	isArray := reader.PeekKind() == '['
	var records recordList
	if isArray {
		records = readRecords(reader)
	} else {
		for name := range reader.ReadMembers {
			if string(name) == "Records" {
				records = readRecords(reader)
			}
		}
	}
	if err := reader.ReadEnd(); err != nil {
		return nil, fmt.Errorf("the invocation's payload is %w", err)
	}
	if len(records.messages) > 0 && len(records.others) == 0 || isArray && slices.ContainsFunc(records.others, isBusEvent) {
		return records.messages, nil
	}
	return []Message{{Body: string(payload)}}, nil
}

// recordList has a message for each element of an array.
type recordList struct {
	messages []Message
	others   []jsonvalue.Value // the elements that are not records
}

func readRecords(reader *jsonvalue.Reader) (list recordList) {
	for range reader.ReadElements {
		message, isRecord := readRecord(reader)
		if list.messages = append(list.messages, message); !isRecord {
			list.others = append(list.others, jsonvalue.Value(message.Body))
		}
	}
	return list
}

// readRecord converts a record of SQS, SNS, DynamoDB Streams or Kinesis. Any other value is the message's body, and
// isRecord is false.
func readRecord(reader *jsonvalue.Reader) (message Message, isRecord bool) {
	var service, sourceARN string
	var body, notification, streamKey jsontext.Value
	start := reader.GetOffset()
	for name := range reader.ReadMembers {
		switch string(name) {
		case "eventSource", "EventSource":
			service = string(reader.ReadString())
		case "eventSourceARN":
			sourceARN = string(reader.ReadString())
		case "messageId":
			message.QueueID = string(reader.ReadString())
		case "receiptHandle":
			message.receiptHandle = string(reader.ReadString())
		case "body":
			body = reader.ReadValue()
		case "attributes":
			for name := range reader.ReadMembers {
				attribute := string(name) // ReadString can overwrite name
				message.setSystemAttribute(attribute, string(reader.ReadString()))
			}
		case "messageAttributes":
			for name := range reader.ReadMembers {
				message.setMessageAttribute(string(name))
			}
		case "Sns":
			notification = readMember(reader, "Message")
		case "dynamodb":
			streamKey = readMember(reader, "Keys")
		case "kinesis":
			streamKey = readMember(reader, "partitionKey")
		case "partitionKey": // EventBridge Pipes flattens a Kinesis record
			streamKey = reader.ReadValue()
		}
	}
	switch {
	case service == "aws:sqs" && message.QueueID != "":
		message.setQueue(sourceARN)
		message.Body, message.Err = unquoteBody(reader, body)
		return message, true
	case service == "aws:sns" && notification != nil:
		text, err := unquoteBody(reader, notification)
		return Message{Body: text, Err: err}, true
	}
	message = Message{Body: string(reader.GetValueSince(start))}
	if isRecord = (service == "aws:dynamodb" || service == "aws:kinesis") && streamKey != nil; isRecord {
		message.Group = hashStreamKey(streamKey)
	}
	return message, isRecord
}

// readMember consumes the next value, and returns its last member with that name, or nil.
func readMember(reader *jsonvalue.Reader, name string) (member jsontext.Value) {
	for memberName := range reader.ReadMembers {
		if string(memberName) == name {
			member = reader.ReadValue()
		}
	}
	return member
}

func unquoteBody(reader *jsonvalue.Reader, body jsontext.Value) (string, error) {
	text, err := reader.Unquote(body)
	if err != nil {
		return "", fmt.Errorf("the message is %w", err)
	}
	return string(text), nil
}

// hashStreamKey returns a valid SQS message group id that does not depend on the order of key's members.
func hashStreamKey(key jsontext.Value) string {
	canonical := key.Clone()
	_ = canonical.Canonicalize() // on error it is unchanged, which still identifies the key
	sum := sha256.Sum256(canonical)
	return hex.EncodeToString(sum[:])
}
