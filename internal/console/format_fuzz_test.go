package console

import (
	"encoding/json/jsontext"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
)

// formatData must show no invisible character but the newline, and must keep the value of valid JSON.
func FuzzFormatData(f *testing.F) {
	for _, text := range []string{"{\"a\":[1.50,\"\u202e\\u0061\"],\"b\":{}}", "\x1b[2J\xff", `{"a":1} x`, `{"a":1,"a":"\ud800"}`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		formatted := formatData(text)
		require.False(t, strings.ContainsFunc(formatted, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q", formatted)
		// A tab or a carriage return is escaped if the text is not indented.
		if expected, actual := jsontext.Value(text), jsontext.Value(formatted); len(text) <= maxShownDataBytes && !strings.ContainsAny(text, "\t\r") &&
			expected.Format(jsontext.PreserveRawStrings(false)) == nil {
			require.NoError(t, actual.Format(jsontext.PreserveRawStrings(false)))
			require.Equal(t, string(expected), string(actual))
		}
	})
}
