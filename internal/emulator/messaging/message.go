package messaging

import (
	"cmp"
	"crypto/md5" //nolint:gosec // SQS's checksums are MD5.
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
	"uuid"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const maxMessageAttributes = 10

// fifoIDPattern matches group and deduplication IDs: ASCII letters, digits and punctuation.
var fifoIDPattern = regexp.MustCompile(`^[!-~]{0,128}$`)

type messageAttribute struct {
	DataType    string
	StringValue string `json:",omitempty"`
	BinaryValue []byte `json:",omitempty"`
}

// message is the input of a send to a queue or a publish to a topic.
type message struct {
	Body            string                      `json:"MessageBody"`
	Attributes      map[string]messageAttribute `json:"MessageAttributes"`
	GroupID         string                      `json:"MessageGroupId"`
	DeduplicationID string                      `json:"MessageDeduplicationId"`
	DelaySeconds    *int
}

func (m message) computeSize() int {
	size := len(m.Body)
	for name, a := range m.Attributes {
		size += len(name) + len(a.DataType) + len(a.StringValue) + len(a.BinaryValue)
	}
	return size
}

func (m message) newPublication(destination string) Publication {
	return Publication{Destination: destination, Body: m.Body, GroupID: m.GroupID, DeduplicationID: m.DeduplicationID}
}

// isValidSQSText reports whether text contains only the characters that SQS accepts, which are those of XML.
func isValidSQSText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < ' ' && r != '\t' && r != '\n' && r != '\r') || r == 0xFFFE || r == 0xFFFF
	})
}

func computeMD5(data []byte) string {
	sum := md5.Sum(data) //nolint:gosec // SQS's checksums are MD5.
	return hex.EncodeToString(sum[:])
}

// computeAttributesMD5 follows "Calculating the MD5 message digest for message attributes" in the SQS guide.
func computeAttributesMD5(attributes map[string]messageAttribute) string {
	if len(attributes) == 0 {
		return ""
	}
	var encoded []byte
	appendField := func(field string) {
		encoded = append(binary.BigEndian.AppendUint32(encoded, uint32(len(field))), field...)
	}
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		a := attributes[name]
		appendField(name)
		appendField(a.DataType)
		transport := byte(1)
		if a.BinaryValue != nil {
			transport = 2
		}
		encoded = append(encoded, transport)
		appendField(a.StringValue + string(a.BinaryValue))
	}
	return computeMD5(encoded)
}

// messageIdentity identifies an accepted message.
type messageIdentity struct {
	MessageID      string `json:"MessageId" xml:"MessageId"`
	SequenceNumber string `json:",omitempty" xml:",omitempty"`
}

// messageValidator holds the validation and deduplication state common to queues and topics.
type messageValidator struct {
	settings
	invalidParameterCode string // differs between SQS and SNS
	deduplicationCache   wire.ExpiringMap[[2]string, messageIdentity]
}

func newMessageValidator(invalidParameterCode string, s settings) messageValidator {
	return messageValidator{settings: s, invalidParameterCode: invalidParameterCode, deduplicationCache: wire.ExpiringMap[[2]string, messageIdentity]{TTL: deduplicationWindow}}
}

func (validator *messageValidator) isFIFO() bool {
	return validator.isEnabled("FifoQueue") || validator.isEnabled("FifoTopic")
}

func (validator *messageValidator) validateMessage(m message) *wire.Error {
	switch limit := validator.getInteger("MaximumMessageSize"); {
	case m.Body == "" || m.computeSize() > limit:
		return wire.Errorf(validator.invalidParameterCode, "a message must have 1 to %d bytes", limit)
	case len(m.Attributes) > maxMessageAttributes:
		return wire.Errorf(validator.invalidParameterCode, "a message may have at most %d attributes", maxMessageAttributes)
	case !fifoIDPattern.MatchString(m.GroupID) || !fifoIDPattern.MatchString(m.DeduplicationID):
		return wire.Errorf(validator.invalidParameterCode, "MessageGroupId and MessageDeduplicationId must be at most 128 ASCII letters, digits and punctuation marks")
	case !validator.isFIFO() && m.DeduplicationID != "":
		return wire.Errorf(validator.invalidParameterCode, "MessageDeduplicationId requires a FIFO queue or topic")
	case validator.isFIFO() && m.GroupID == "":
		return wire.Errorf(validator.invalidParameterCode, "FIFO requires a MessageGroupId")
	case validator.isFIFO() && m.DeduplicationID == "" && !validator.isEnabled("ContentBasedDeduplication"):
		return wire.Errorf(validator.invalidParameterCode, "FIFO requires ContentBasedDeduplication or a MessageDeduplicationId")
	}
	for name, a := range m.Attributes {
		if a.DataType == "" || (a.StringValue == "") == (len(a.BinaryValue) == 0) || !isValidSQSText(a.StringValue) {
			return wire.Errorf(validator.invalidParameterCode, "the message attribute %q requires a DataType and one non-empty value of valid characters", name)
		}
	}
	return nil
}

// resolveDeduplicationKey defaults m.DeduplicationID to the content hash and returns the key in deduplicationCache.
func (validator *messageValidator) resolveDeduplicationKey(m *message) [2]string {
	m.DeduplicationID = cmp.Or(m.DeduplicationID, computeContentID(m.Body))
	if validator.settings["DeduplicationScope"] == "messageGroup" || validator.settings["FifoThroughputScope"] == "MessageGroup" {
		return [2]string{m.GroupID, m.DeduplicationID}
	}
	return [2]string{"", m.DeduplicationID}
}

// assignIdentity returns the identity of a validated message. For a duplicate, it returns the original's and isNew is false.
func (b *Brokers) assignIdentity(validator *messageValidator, m *message) (identity messageIdentity, isNew bool) {
	if !validator.isFIFO() {
		return messageIdentity{MessageID: uuid.New().String()}, true
	}
	key := validator.resolveDeduplicationKey(m)
	if first, ok := validator.deduplicationCache.Get(key, b.now()); ok {
		return first, false
	}
	identity = messageIdentity{uuid.New().String(), b.allocateSequenceNumber()}
	validator.deduplicationCache.Put(key, identity, b.now())
	return identity, true
}

func computeContentID(content string) string {
	sum := sha256.Sum256([]byte(content))
	return hex.EncodeToString(sum[:])
}
