package messaging

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/dynabox/dynabox/internal/emulator/wire"
)

const invalidParameter = "InvalidParameter"

var (
	topicNamePattern = regexp.MustCompile(`^([\w-]{1,256}|[\w-]{1,251}\.fifo)$`)
	topicDefaults    = settings{"MaximumMessageSize": "262144"}
)

type topic struct {
	messageValidator
	arn           string
	subscriptions []*subscription
}

// NewSNSHandler returns the handler of SNS calls.
func (b *Brokers) NewSNSHandler() wire.Handler {
	return b.withLock(wire.Operations{
		"CreateTopic":               newQueryHandler(b.createTopic, "Name", "Attributes", "Tags"),
		"ListTopics":                newQueryHandler(b.listTopics),
		"GetTopicAttributes":        newQueryHandler(newTopicOperation(b, getTopicAttributes), "TopicArn"),
		"DeleteTopic":               newQueryHandler(b.deleteTopic, "TopicArn"),
		"Subscribe":                 newQueryHandler(newTopicOperation(b, b.createSubscription), "TopicArn", "Protocol", "Endpoint", "Attributes", "ReturnSubscriptionArn"),
		"ListSubscriptionsByTopic":  newQueryHandler(newTopicOperation(b, listSubscriptions), "TopicArn", "NextToken"),
		"GetSubscriptionAttributes": newQueryHandler(b.getSubscriptionAttributes, "SubscriptionArn"),
		"PublishBatch":              newQueryHandler(newTopicOperation(b, b.publishBatch), "TopicArn", "PublishBatchRequestEntries"),
		"Publish": newQueryHandler(newTopicOperation(b, b.publishMessage),
			"TopicArn", "Message", "Subject", "MessageAttributes", "MessageGroupId", "MessageDeduplicationId"),
	})
}

func newTopicOperation[Out any](b *Brokers, operation func(wire.Call, *topic, form) (Out, error)) func(wire.Call, form) (Out, error) {
	return func(call wire.Call, in form) (out Out, err error) {
		t, ok := b.topics[in["TopicArn"]]
		if !ok {
			return out, &wire.Error{Status: http.StatusNotFound, Code: "NotFound", Message: "Topic does not exist"}
		}
		return operation(call, t, in)
	}
}

type topicName struct {
	ARN string `xml:"TopicArn"`
}

func (b *Brokers) createTopic(_ wire.Call, in form) (topicName, error) {
	name := in["Name"]
	out := topicName{wire.FormatARN("sns", name)}
	s, err := topicDefaults.applyChanges(in.parseSettings())
	if err != nil {
		return out, err
	}
	if !topicNamePattern.MatchString(name) || strings.HasSuffix(name, ".fifo") != s.isEnabled("FifoTopic") {
		return out, wire.Errorf(invalidParameter,
			"Name must be letters, digits, hyphens or underscores, and end in .fifo if and only if FifoTopic is true")
	}
	if existing, ok := b.topics[out.ARN]; !ok {
		b.topics[out.ARN] = &topic{messageValidator: newMessageValidator(invalidParameter, s), arn: out.ARN}
	} else if !maps.Equal(existing.settings, s) {
		return out, wire.Errorf(invalidParameter, "Topic already exists with different attributes")
	}
	return out, nil
}

type topicList struct {
	Topics []topicName `xml:"Topics>member"`
}

func (b *Brokers) listTopics(wire.Call, form) (out topicList, err error) {
	for _, arn := range slices.Sorted(maps.Keys(b.topics)) {
		out.Topics = append(out.Topics, topicName{arn})
	}
	return out, nil
}

type topicAttribute struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

type topicAttributes struct {
	Entries []topicAttribute `xml:"Attributes>entry"`
}

func (s settings) listAttributes() (out topicAttributes) {
	for key, value := range s {
		out.Entries = append(out.Entries, topicAttribute{key, value})
	}
	return out
}

func getTopicAttributes(_ wire.Call, t *topic, _ form) (topicAttributes, error) {
	return topicAttributes{append(t.listAttributes().Entries, topicAttribute{"TopicArn", t.arn})}, nil
}

func (b *Brokers) deleteTopic(_ wire.Call, in form) (struct{}, error) {
	delete(b.topics, in["TopicArn"])
	return struct{}{}, nil
}

type publishResult struct {
	messageIdentity
	ID string `xml:"Id,omitempty"`
}

func (b *Brokers) publishMessage(_ wire.Call, t *topic, in form) (publishResult, error) {
	m, err := in.parseMessage()
	if err != nil {
		return publishResult{}, err
	}
	out, apiErr := b.publishToTopic(t, in, m)
	if apiErr != nil {
		return out, apiErr
	}
	return out, nil
}

func (b *Brokers) publishBatch(call wire.Call, t *topic, in form) (out batchOutput[publishResult], err error) {
	entries := in.listMembers("PublishBatchRequestEntries.member")
	messages, ids, size := make([]message, len(entries)), make([]string, len(entries)), 0
	for i, entry := range entries {
		if messages[i], err = entry.parseMessage(); err != nil {
			return out, err
		}
		ids[i], size = entry["Id"], size+messages[i].computeSize()
	}
	if err := validateBatch(ids, size, t.getInteger("MaximumMessageSize")); err != nil {
		return out, err
	}
	for i, entry := range entries {
		out.executeEntry(call, ids[i], func() (publishResult, *wire.Error) { return b.publishToTopic(t, entry, messages[i]) })
	}
	return out, nil
}

func (b *Brokers) publishToTopic(t *topic, entry form, m message) (publishResult, *wire.Error) {
	if err := t.validateMessage(m); err != nil {
		return publishResult{}, err
	}
	identity, isNew := b.assignIdentity(&t.messageValidator, &m)
	if !isNew {
		return publishResult{identity, entry["Id"]}, nil
	}
	b.onPublish(m.newPublication(t.arn))
	for _, s := range t.subscriptions {
		if !s.matchesMessage(m) {
			continue
		}
		delivery := m
		if !s.isEnabled("RawMessageDelivery") {
			delivery.Body, delivery.Attributes = b.encodeNotification(t, entry["Subject"], m, identity), nil
		}
		if !strings.HasSuffix(s.queueARN, ".fifo") {
			delivery.DeduplicationID = ""
		}
		b.deliverMessage(s.queueARN, delivery)
	}
	return publishResult{identity, entry["Id"]}, nil
}

// encodeNotification returns the unsigned envelope that SNS delivers without RawMessageDelivery.
func (b *Brokers) encodeNotification(t *topic, subject string, m message, identity messageIdentity) string {
	members := wire.Object{
		"Type": "Notification", "MessageId": identity.MessageID, "TopicArn": t.arn, "Message": m.Body,
		"Timestamp": b.now().UTC().Format("2006-01-02T15:04:05.000Z"),
	}
	if subject != "" {
		members["Subject"] = subject
	}
	if t.isFIFO() {
		members["SequenceNumber"] = identity.SequenceNumber
	}
	attributes := wire.Object{}
	for name, a := range m.Attributes {
		attributes[name] = wire.Object{"Type": a.DataType, "Value": cmp.Or(a.StringValue, base64.StdEncoding.EncodeToString(a.BinaryValue))}
		members["MessageAttributes"] = attributes
	}
	return encodeEnvelope(members)
}
