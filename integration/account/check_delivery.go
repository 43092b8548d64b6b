package account

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	queuetypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/dynabox/dynabox/events"
)

// checkEncryptedQueue relies on the constructs' key policy, which allows the service only with aws:SourceAccount.
func checkEncryptedQueue(ctx context.Context, t *target) (string, error) {
	if err := t.requireQueueAttribute(ctx, t.consumers[probeConsumer].Queue, queuetypes.QueueAttributeNameKmsMasterKeyId); err != nil {
		return "", err
	}
	return "the queue has a KMS key, and received an event", t.deliverEvents(ctx, probeRoutes[0])
}

// filterDelay is the time, after later events have arrived, during which a filtered event must not arrive.
const filterDelay = 30 * time.Second

func checkFilterPolicy(ctx context.Context, t *target) (string, error) {
	var filtered []*events.Envelope
	for _, r := range []route{{probeRoutes[0].source, probeRoutes[1].eventType}, {"probe.other", probeRoutes[0].eventType}} {
		e := r.newEnvelope()
		if err := t.writeEvent(ctx, e, "{}"); err != nil {
			return "", err
		}
		if err := t.waitUntil(ctx, deliveryTimeout, "the relay to publish an event", func() (bool, error) {
			published, err := t.table.GetPublished(ctx, e)
			return len(published) > 0, err
		}); err != nil {
			return "", err
		}
		filtered = append(filtered, e)
	}
	if err := t.deliverEvents(ctx, probeRoutes[:]...); err != nil {
		return "", err
	}
	if err := t.Polling.Sleep(ctx, filterDelay); err != nil {
		return "", err
	}
	dataByID, err := t.waitForEvents(ctx)
	for _, e := range filtered {
		if dataByID[e.ID] != "" {
			return "", fmt.Errorf("the queue received type %s from source %s, to which it is not subscribed", e.Type, e.Source)
		}
	}
	return "3 subscribed events arrived, and 2 others did not", err
}

// maxDataDepth is the nesting limit of events.MarshalData.
const maxDataDepth = 999

func checkPayloads(ctx context.Context, t *target) (string, error) {
	const maxSizeName = "240 KiB"
	payloads := map[string]string{
		maxSizeName:      `""`,
		"int64 limits":   `{"min":-9223372036854775808,"max":9223372036854775807}`,
		"escaped U+FFFE": `{"text":"a\ufffe\uffffz"}`,
		"999 levels":     strings.Repeat(`{"a":`, maxDataDepth) + "1" + strings.Repeat("}", maxDataDepth),
	}
	namesByID := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(payloads)) {
		e := probeRoutes[0].newEnvelope()
		if name == maxSizeName {
			unpadded, err := e.Encode(payloads[name])
			if err != nil {
				return "", err
			}
			payloads[name] = `"` + strings.Repeat("x", events.MaxEventBytes-len(unpadded)) + `"`
		}
		if err := t.writeEvent(ctx, e, payloads[name]); err != nil {
			return "", err
		}
		namesByID[e.ID] = name
	}
	dataByID, err := t.waitForEvents(ctx, slices.Collect(maps.Keys(namesByID))...)
	observation := "unchanged: " + joinKeys(payloads)
	for id, name := range namesByID {
		if isSameJSON(payloads[name], dataByID[id]) {
			delete(payloads, name)
		}
	}
	if len(payloads) > 0 {
		err = errors.Join(err, fmt.Errorf("missing or changed: %s", joinKeys(payloads)))
	}
	return observation, err
}

// isSameJSON ignores escapes and member order, and compares numbers as text.
func isSameJSON(expected, actual string) bool {
	var values [2]any
	for index, text := range []string{expected, actual} {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&values[index]) != nil {
			return false
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

// writeEarlyEvent writes an event for checkEarlyEvents. It does nothing after a failed write.
func (t *target) writeEarlyEvent(ctx context.Context) {
	if t.earlyWriteErr == nil {
		e := probeRoutes[len(t.earlyEventIDs)%len(probeRoutes)].newEnvelope()
		t.earlyEventIDs, t.earlyWriteErr = append(t.earlyEventIDs, e.ID), t.writeEvent(ctx, e, "{}")
	}
}

func checkEarlyEvents(ctx context.Context, t *target) (string, error) {
	if t.earlyWriteErr != nil {
		return "", fmt.Errorf("write an event during the deployment: %w", t.earlyWriteErr)
	}
	_, err := t.waitForEvents(ctx, t.earlyEventIDs...)
	return fmt.Sprintf("all %d events arrived", len(t.earlyEventIDs)), err
}
