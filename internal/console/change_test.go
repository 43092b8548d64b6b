package console_test

import (
	"html"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/integration/localshop"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/table"
)

// findValue returns the first group of pattern in a view's HTML.
func (f *fixture) findValue(path, pattern string) string {
	f.Helper()
	page := f.getPage(path)
	match := regexp.MustCompile(pattern).FindStringSubmatch(page)
	require.NotNil(f, match, extractText(page))
	return html.UnescapeString(match[1])
}

func (f *fixture) readBackups() (text string) {
	f.Helper()
	paths, err := filepath.Glob(filepath.Join(f.backupDirectory, "*"))
	require.NoError(f, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(f, err)
		text += string(content)
	}
	return text
}

const textareaPattern = `(?s)<textarea[^>]*>(.*)</textarea>`

func TestParkedChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	assert.Contains(t, f.postForm("plan", url.Values{"action": {"discard-parked"}}), "select at least one row")
	assert.Contains(t, f.postForm("plan", url.Values{"action": {"retry-parked"}, "all": {"true"}}), "is unreadable, and stays parked")
	assert.Contains(t, f.postForm("plan", url.Values{"action": {"discard-parked"}, "group": {"other"}}), "There is nothing to change")
	staleDiscard := f.planChange(url.Values{"action": {"discard-parked"}, "all": {"true"}}, "back up and delete 1 parked event")
	require.Len(t, f.listEvents(table.StateParked, ""), 1, "a plan changes nothing")

	original := f.findValue("change?action=correct-parked&id=import-7", textareaPattern)
	form := url.Values{"action": {"correct-parked"}, "id": {localshop.UnreadableEventID}, "event": {original}}
	assert.Regexp(t, `(?s)role="alert".*<textarea.*initech`, f.postForm("plan", form), "a rejected edit is kept")
	form.Set("event", strings.Replace(original, "{", `{"type":"order.placed",`, 1))
	f.applyChange(form, "replace it with the corrected one", "Made 1 corrected event pending again.")
	assert.Len(t, f.listEvents(table.StatePending, "order/imported"), 1)
	assert.Contains(t, f.readBackups(), "initech")
	assert.Contains(t, f.postForm(staleDiscard, nil), "Discarded 0 events. The plan had 1 more")

	require.NoError(t, f.putItems(1, f.newParkedItem))
	group := f.findValue("failures", `events\?group=(\w+)`)
	f.applyChange(url.Values{"action": {"retry-parked"}, "group": {group}}, "make 1 parked event pending", "Made 1 event pending again.")
	assert.Empty(t, f.listEvents(table.StateParked, ""))
}

func TestEventPageDiscardsOnlyItsSource(t *testing.T) {
	t.Parallel()
	f := newEmptyFixture(t)
	const id, subject = `../a/b#c%41?"'é+`, `order/../#%41&"é 日本`
	sources := []string{"shop.a", "shop.b"}
	require.NoError(t, f.putItems(len(sources), func(index int) []table.Item {
		envelope := events.Envelope{ID: id, Source: sources[index], Type: "order.placed", Subject: subject, Time: firstEventTime}
		text, err := envelope.Encode("{}")
		require.NoError(t, err)
		return newParkedEventItem(envelope, text, "rejected")
	}))
	eventURL := f.findValue("events?state=parked", `href="(event\?[^"]+)"`)
	confirmation := f.postForm(f.findValue(eventURL, `action="(plan\?[^"]+)"`), url.Values{"action": {"discard-parked"}})
	assert.Contains(t, f.postForm(confirmationPattern.FindStringSubmatch(confirmation)[1], nil), "Discarded 1 event.")
	remaining := f.listEvents(table.StateParked, subject)
	require.Len(t, remaining, 1)
	assert.Equal(t, "shop.b", remaining[0].Source)
}

func TestFailedChangeReportsItsResult(t *testing.T) {
	t.Parallel()
	f := newEmptyFixture(t)
	require.NoError(t, f.putItems(1, f.newParkedItem))
	form := url.Values{"action": {"discard-parked"}, "all": {"true"}}
	confirmation := f.planChange(form, "delete 1 parked event")
	f.shop.InjectFault(emulator.Fault{Kind: emulator.Outage, Operation: "Query"})
	assert.Regexp(t, `failed .*DynamoDB Query failed.* Discarded 0 events\.`, extractText(f.postForm(confirmation, nil)))
	body := f.postForm("plan", form)
	assert.Regexp(t, `failed .*DynamoDB Query failed.* Nothing was changed\.`, extractText(body))
	assert.NotRegexp(t, confirmationPattern, body)
}

func TestDeadLetterRedriveAndDiscard(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	group := f.findValue("failures", `consumer=billing&amp;group=(\w+)`)
	require.NoError(t, f.putItems(1, f.newDeadLetterItem))
	confirmation := f.planChange(url.Values{"action": {"redrive"}, "consumer": {"billing"}, "group": {group}}, "return 3 dead letters with that error")
	assert.Contains(t, f.postForm(confirmation, nil), "Returned 3 dead letters")
	require.Len(t, f.listDeadLetters("billing"), 1, "the other error's dead letter remains")
	f.drainShop()
	assert.Contains(t, f.postForm(confirmation, nil), "Returned 3 dead letters")
	require.Len(t, f.listDeadLetters("billing"), 4, "a second confirmation changes nothing")

	form := url.Values{"action": {"discard"}, "consumer": {"billing"}, "group": {group}}
	assert.Contains(t, f.postForm("plan", form), `name="reason"`)
	form.Set("reason", " ")
	assert.Contains(t, f.postForm("plan", form), "the reason must not be blank")
	form.Set("reason", "test orders")
	planText := extractText(f.postForm("plan", form))
	for _, deadLetter := range f.listDeadLetters("billing") {
		assert.Equal(t, deadLetter.ID != formatID(4, 0), strings.Contains(planText, deadLetter.ID), "the plan lists only its group: %s", planText)
	}
	assert.Contains(t, f.postForm("plan", url.Values{"action": {"discard"}, "consumer": {"billing"}, "group": {"other"}, "reason": {"test"}}), "No dead letter has that error")
	stopped := f.planChange(form, "delete 3 dead letters")
	f.postForm(strings.Replace(stopped, "apply", "stop", 1), nil)
	assert.Contains(t, f.postForm(stopped, nil), "Nothing was changed.")
	f.applyChange(form, "delete 3 dead letters", "Discarded 3 dead letters.")
	assert.Len(t, f.listDeadLetters("billing"), 1)
	assert.Equal(t, 3, strings.Count(f.readBackups(), "\n"))
}

func TestDeadLetterCorrectionUnblocksSubject(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.listDeadLetters("ledger")[0].ID
	original := f.findValue("change?action=correct&consumer=ledger&id="+id, textareaPattern)
	form := url.Values{"action": {"correct"}, "consumer": {"ledger"}, "id": {id}, "event": {strings.Replace(original, "account/acme", "account/ada", 1)}}
	assert.Contains(t, f.postForm("plan", form), "must keep its subject")
	form.Set("event", strings.Replace(original, `"99.00"`, "9900", 1))
	f.applyChange(form, "Only consumer ledger receives it", "Sent 1 corrected event")
	f.drainShop()
	assert.Contains(t, f.getText("subject?subject=account/acme"), "applied through #3")
	assert.Empty(t, f.listDeadLetters("ledger"))
	assert.Len(t, f.listDeadLetters("mail"), 1)
	assert.Contains(t, f.readBackups(), id)
}

func TestSkipsAndScheduleCancellation(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	deadLetters := f.listDeadLetters("billing")
	form := url.Values{"action": {"skip"}, "consumer": {"billing"}, "id": {deadLetters[0].ID, deadLetters[1].ID}, "reason": {"test orders"}}
	f.applyChange(form, "acknowledge event "+deadLetters[1].ID, "Recorded 2 skips.")
	assert.Contains(t, f.getText("event?id="+deadLetters[0].ID), "billing skipped")

	form = url.Values{"action": {"skip"}, "consumer": {"ledger"}, "id": {f.listDeadLetters("ledger")[0].ID}, "reason": {"posted manually"}}
	f.planChange(form, "move consumer ledger on account/acme of shop.billing from #0 to #1")

	id := f.findValue("schedules?subject="+url.QueryEscape("order/"+markupOrderID), `name="id" value="([^"]+)"`)
	f.applyChange(url.Values{"action": {"cancel-schedule"}, "id": {id}}, "is never emitted", "Cancelled 1 schedule.")
	page, err := f.deployment.ListSchedules(t.Context(), table.ScheduleFilter{}, "")
	require.NoError(t, err)
	assert.Empty(t, page.Rows)
}
