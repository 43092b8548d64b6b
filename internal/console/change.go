package console

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dynabox/dynabox/internal/admin"
)

// changeForm is a requested change.
type changeForm struct {
	Action action
	// Selection has the form's fields except Action.Input, whose value is InputText.
	Selection url.Values
	InputText string
	// ReturnURL is the view that requested the change.
	ReturnURL string
}

func parseChangeForm(fields url.Values) (form changeForm, err error) {
	var isFound bool
	if form.Action, isFound = actions[fields.Get("action")]; !isFound {
		return form, admin.UsageError(fmt.Sprintf("action %.40q is unknown", fields.Get("action")))
	}
	for name, values := range fields {
		if slices.ContainsFunc(values, func(value string) bool { return !utf8.ValidString(value) }) {
			return form, admin.UsageError(fmt.Sprintf("field %.40q is not valid UTF-8", name))
		}
	}
	form.Selection, form.InputText, form.ReturnURL = fields.Clone(), fields.Get(form.Action.Input), "failures"
	form.Selection.Del(form.Action.Input)
	if name, _, _ := strings.Cut(fields.Get("return"), "?"); slices.Contains([]string{"events", "event", "failures", "consumer", "subject", "schedules"}, name) {
		form.ReturnURL = fields.Get("return")
	}
	return form, form.Action.validateSelection(fields)
}

func loadChangeForm(r *request) (any, error) {
	form, err := parseChangeForm(r.Query)
	if err == nil && form.Action.Input == "event" {
		form.InputText, err = r.readEventText()
		form.InputText = indentJSON(form.InputText)
	}
	return form, err
}

// serveChange handles every POST request, and redirects to a view.
func (s *Server) serveChange(w http.ResponseWriter, r *http.Request, tableName, name string) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, "The form is invalid: "+err.Error(), http.StatusBadRequest)
		return
	}
	id := r.Form.Get("id")
	switch j, isFound := s.jobs.Get(id); {
	case name == "plan":
		form, err := parseChangeForm(r.Form)
		if err != nil || form.Action.Input != "" && !r.Form.Has(form.Action.Input) { // that view shows the error, or asks for the input
			r.Form.Del("event")
			http.Redirect(w, r, "change?"+r.Form.Encode(), http.StatusSeeOther)
			return
		}
		id = s.createJob(r, tableName, form)
	case name != "apply" && name != "stop":
		http.NotFound(w, r)
		return
	case isFound && name == "apply":
		s.startApplying(j)
	case isFound:
		j.stopJob()
	}
	http.Redirect(w, r, formatURL("job", "id", id), http.StatusSeeOther)
}

func (s *Server) createJob(r *http.Request, tableName string, form changeForm) (id string) {
	opened, err := s.openRequest(r, tableName, "", view{})
	id = rand.Text()
	j := &job{describeError: opened.describeError, previewFilled: make(chan struct{}, 1), status: jobStatus{changeForm: form, ID: id}}
	if err = cmp.Or(err, form.Action.validateReason(form.InputText)); err != nil {
		j.status.State, j.status.Error = stateFailed, opened.describeError(err)
	} else {
		ids := slices.Compact(slices.Sorted(slices.Values(r.Form["id"])))
		preview := admin.Preview[admin.Event]{Limit: maxPreviewEvents, Show: j.appendPreview}
		s.startPlanning(j, planner{opened.deployment, r.Form, r.Form.Get("consumer"), r.Form.Get("group"), r.Form.Get("reason"), ids, j.addProgress, preview})
	}
	s.jobs.Add(id, j)
	return id
}
