package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	texttable "github.com/jedib0t/go-pretty/v6/table"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/integration/bench/function"
	"github.com/dynabox/dynabox/integration/localshop"
	"github.com/dynabox/dynabox/internal/dev"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/manifest/subscription"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

const (
	commandProgram program = "cmd/dynabox"

	baselineItemCount = 1000
	screenLineCount   = 24
	// A process that has read maxScaleReads items without filling a screen is stopped.
	maxScaleReads = 40_000
	screenTimeout = 2 * time.Minute
	// envelopeBytes approximates the size of a generated event without its data.
	envelopeBytes = 250

	firstResultSuffix = " # first result"
	leasedEventID     = "leased"
	captureConsumer   = "capture"
)

var errReadLimit = errors.New("the read limit was reached")

// screenCase is a command line, or the path of a console view. Its first screen must contain expectedText. With
// firstResultSuffix, the measurement ends at the line that has expectedText.
type screenCase struct{ target, expectedText string }

var screenCases = []screenCase{
	{"/", scaleConsumer},
	{"/events", "invoice.issued"},
	{"/events?state=parked", "was rejected"},
	{"/event?id=PUBLISHED", "invoice.issued"},
	{"/correlation?id=chain-7", "chain-7"},
	{"/failures", "no such customer"},
	{"/consumer?consumer=ledger", "no such customer"},
	{"/subjects", "account/"},
	{"/subject?subject=SUBJECT", "invoice.issued"},
	{"/schedules", scheduleKeyPrefix},
	{"/data?id=PUBLISHED", "specversion"},
	{"/change?action=correct-parked&id=PARKED&subject=PARKED_SUBJECT", "specversion"},
	{"/plan?action=discard-parked&all=true", "Discard parked events"},
	{"status", "Overdue schedules"},
	{"doctor", "table"},
	{"show PUBLISHED", "published since"},
	{"show PARKED", "was rejected"},
	{"show PARKED --subject PARKED_SUBJECT", "was rejected"},
	{"show --subject SUBJECT", "published"},
	{"show --subject SUBJECT" + firstResultSuffix, "account/"},
	{"show --correlation chain-7", "published"},
	{"show --correlation chain-7" + firstResultSuffix, "invoice.issued"},
	{"parked list", "was rejected"},
	{"inbox failures ledger", "no such customer"},
	{"inbox held ledger", "4 events from #2"},
	{"inbox show ledger DEAD", "dead-lettered"},
	{"inbox show ledger PUBLISHED", "has no record"},
	{"inbox show ledger --subject SUBJECT", "has not arrived"},
	{"inbox show ledger --subject SUBJECT" + firstResultSuffix, "invoice.issued"},
	{"schedule list", scheduleKeyPrefix},
	{"schedule cancel key-7 --source SOURCE --dry-run", "This would"},
	{"parked retry --all --dry-run", "was rejected"},
	{"parked discard PARKED --dry-run", "This would"},
	{"parked discard PARKED --dry-run" + firstResultSuffix, "was rejected"},
	{"parked discard PARKED --subject PARKED_SUBJECT --dry-run", "This would"},
	{"inbox redrive ledger --dry-run", "no such customer"},
	{"inbox redrive ledger DEAD --dry-run", "This would"},
	{"inbox discard ledger --all --reason test --dry-run", "no such customer"},
	{"inbox skip ledger --subject SUBJECT --set-cursor 9 --reason test --dry-run", "This would"},
	{"inbox release ledger " + leasedEventID + " --dry-run", "This would"},
	{"replay --all --dry-run", "invoice.issued"},
	{"rebuild ledger --dry-run", "to #" + lastSequence},
	{"erase --subject ERASABLE --source SOURCE --dry-run", "4 history items, 4 schedules, 4 held events"},
	{"erase --subject ERASABLE --source SOURCE --dry-run" + firstResultSuffix, "4 held events"},
	{"backfill " + captureConsumer + " --dry-run", "This would"},
}

var (
	screenTime = metric{"ms", func(s sample) float64 { return toMilliseconds(s.elapsed) }}
	screenCPU  = metric{"CPU ms", func(s sample) float64 { return toMilliseconds(s.cpuTime) }}
	itemsRead  = metric{"items", func(s sample) float64 { return float64(s.eventCount) }}
)

func runScaleScenario(r *runner) {
	deployed, stack, err := localshop.StartShopWithStack(r.ctx, localdeploy.Options{})
	if r.err = err; err != nil {
		return
	}
	defer deployed.Close()
	outbox, tableErr := table.New(dynamodb.NewFromConfig(deployed.NewConfig()), deployed.GetSchema())
	emulatorURL, err := url.Parse(deployed.URL)
	if r.err = cmp.Or(tableErr, err); r.err != nil {
		return
	}
	leaseEnd := time.Now().Add(time.Hour)
	_, err = outbox.AcquireLease(r.ctx, table.InboxID{Consumer: scaleConsumer, Source: shop.BillingSource, EventID: leasedEventID},
		table.InboxRecord{Owner: "worker", At: time.Now(), LeaseUntil: leaseEnd}, leaseEnd)
	r.err = cmp.Or(err, outbox.MarkSchedulesUsed(r.ctx))
	itemCounts := []int{baselineItemCount, max(r.scaleCount(100_000), baselineItemCount), max(r.scaleCount(1_000_000), baselineItemCount)}
	generated := newGeneratedTable(outbox, slices.Max(itemCounts), max(r.eventBytes-envelopeBytes, 0))
	proxy := httputil.NewSingleHostReverseProxy(emulatorURL)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // a stopped process cancels its requests

	output := newTable(texttable.Row{"First screen", "1,000 items: ms, CPU ms, items read, MB",
		formatNumber(float64(itemCounts[1])) + ": ratios", formatNumber(float64(itemCounts[2])) + ": ratios"})
	for _, c := range screenCases {
		if strings.HasPrefix(c.target, "backfill") { // another consumer would change the earlier rows
			r.err = cmp.Or(r.err, addCaptureConsumer(r.ctx, stack))
		}
		var jobs []job
		for _, itemCount := range itemCounts {
			jobs = append(jobs, screenJob{c, generated, itemCount, proxy, deployed.Endpoint.GetEnvironment()})
		}
		measured := r.runInterleaved(1, jobs...)
		if r.err == nil && measured[len(jobs)-1][0].eventCount < maxScaleReads {
			for index, more := range r.runInterleaved(r.roundCount-1, jobs...) {
				measured[index] = append(measured[index], more...)
			}
		}
		output.AppendRow(texttable.Row{"`" + c.target + "`", formatScreen(measured[0], nil), formatScreen(measured[1], measured[0]), formatScreen(measured[2], measured[0])})
	}
	r.report.Notes = append(r.report.Notes, output.RenderMarkdown(),
		fmt.Sprintf("The ratios after \"over\" are lower bounds: the process was stopped after it had read %s items.", formatNumber(maxScaleReads)))
}

func addCaptureConsumer(ctx context.Context, stack *dev.Server) error {
	const tableName = "captured"
	if _, err := stack.CreateTable(ctx, emulator.Table{Name: tableName}, func(input *dynamodb.CreateTableInput) {
		input.StreamSpecification = localdeploy.NewCaptureStream()
	}); err != nil {
		return err
	}
	consumer := store.NewConsumer(captureConsumer, store.Capture(tableName, func(context.Context, *store.Tx, store.Change[map[string]string]) error { return nil }))
	added, err := stack.AddConsumer(ctx, consumer, localdeploy.ConsumerOptions{})
	if err == nil {
		stack.RegisterConsumer(added, subscription.GetDeclaration(consumer))
	}
	return err
}

// formatScreen returns the medians of measured, divided by those of baseline unless it is nil.
func formatScreen(measured, baseline samples) string {
	var values []string
	for _, m := range []metric{screenTime, screenCPU, itemsRead, peakMemory} {
		if value := measured.computeMedian(m); baseline == nil {
			values = append(values, fmt.Sprintf("%.0f", value))
		} else {
			values = append(values, fmt.Sprintf("%.1f", max(value, 1)/max(baseline.computeMedian(m), 1)))
		}
	}
	if measured.computeMedian(itemsRead) >= maxScaleReads {
		return "over " + strings.Join(values, ", ")
	}
	return strings.Join(values, ", ")
}

// screenJob starts a process, and measures it until its first screen. The eventCount of its samples is the items read.
type screenJob struct {
	screenCase
	generated *generatedTable
	itemCount int
	emulator  http.Handler
	environ   []string
}

func (j screenJob) runRound(r *runner) (s sample, err error) {
	timeoutCtx, cancelTimeout := context.WithTimeout(r.ctx, screenTimeout)
	defer cancelTimeout()
	ctx, stopProcess := context.WithCancelCause(timeoutCtx)
	defer stopProcess(nil)
	endpoint := &generatedEndpoint{generatedTable: j.generated, itemCount: j.itemCount, next: j.emulator, onReadLimit: func() { stopProcess(errReadLimit) }}
	server := httptest.NewServer(endpoint)
	defer server.Close()

	getEvent := func(kind itemKind) events.Envelope { return j.generated.newEnvelope(kind, j.itemCount/2) }
	target, endsAtResult := strings.CutSuffix(j.target, firstResultSuffix)
	target = strings.NewReplacer("PUBLISHED", getEvent(publishedKind).ID, "PARKED_SUBJECT", getEvent(parkedKind).Subject, "PARKED", getEvent(parkedKind).ID,
		"DEAD", getEvent(deadLetterKind).ID, "SUBJECT", j.generated.newEnvelope(heldKind, j.itemCount-1).Subject,
		"ERASABLE", formatSubject(0), "SOURCE", shop.BillingSource).Replace(target)
	args := strings.Fields(target)
	path, isView := strings.CutPrefix(target, "/")
	if isView {
		args = []string{"console"}
	}
	startTime := time.Now()
	command, err := function.StartCommand(ctx, r.functionCore, j.environ,
		slices.Concat([]string{r.getBinaryPath(commandProgram)}, args, []string{"--stack", dev.StackName, "--endpoint-url", server.URL})...)
	if err != nil {
		return s, err
	}
	var screen string
	if isView {
		command.Lines.Scan()
		startTime = time.Now()
		screen, err = fetchView(ctx, command.Lines.Text()+path)
	}
	for lineCount := 0; !isView && lineCount < screenLineCount && command.Lines.Scan(); lineCount++ {
		if screen += command.Lines.Text() + "\n"; endsAtResult && strings.Contains(screen, j.expectedText) {
			break
		}
	}
	s.elapsed, s.eventCount = time.Since(startTime), int(endpoint.readCount.Load())
	stopProcess(nil)
	state, peakBytes := command.WaitForExit()
	s.cpuTime, s.peakBytes = state.UserTime()+state.SystemTime(), peakBytes
	if cause := context.Cause(ctx); !errors.Is(cause, errReadLimit) && (err != nil || !strings.Contains(screen, j.expectedText)) {
		return s, errors.Join(err, fmt.Errorf("the first screen of %q on %d items does not contain %q:\n%s", target, j.itemCount, j.expectedText, screen))
	}
	return s, nil
}

func fetchView(ctx context.Context, viewURL string) (string, error) {
	method := http.MethodGet
	if strings.Contains(viewURL, "/plan?") { // it redirects to the job's view
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, viewURL, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the view's status is %s", response.Status)
	}
	return string(body), err
}
