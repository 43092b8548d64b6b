package jsonvalue_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/jsonvalue"
)

func TestMembersAreSubstrings(t *testing.T) {
	object := jsonvalue.Value(` { "a" : 1, "\u0061" : [ true , {"b":2} ] } `)
	assert.Equal(t, jsonvalue.Value(`[ true , {"b":2} ]`), object.GetMember("a"))
	assert.Empty(t, object.GetMember("b"))
}

func TestUnquoteNeverSubstitutesReplacementCharacter(t *testing.T) {
	for _, value := range []jsonvalue.Value{"\"M\xfcller\"", `"\ud83d"`} {
		_, err := value.Unquote()
		require.ErrorIs(t, err, jsonvalue.ErrInvalidUTF8)
	}
	assert.Equal(t, "😀\ufffd", jsonvalue.Value(`"\ud83d\ude00\ufffd"`).UnquoteOrEmpty())
}

func FuzzValidationMatchesEncodingJSON(f *testing.F) {
	for _, seed := range []string{``, `{}`, `{]`, `[}`, `{"a":1,}`, `[1,]`, `{"a"}`, `{1:2}`, `{} {}`, `{},`, `1 x`, `[1`, "1\n", `"\ud800"`, `{"a": [1, {"bb":[2]}, "c"], "": 3}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		reader := jsonvalue.NewReader([]byte(input))
		readRecursively(t, reader)
		objectErr := jsonvalue.Value(input).VisitMembers(func(string, jsonvalue.Value) {})
		assert.Equal(t, json.Valid([]byte(input)), objectErr == nil)
		assert.Equal(t, objectErr, reader.ReadEnd())
	})
}

// readRecursively reads the next value, and leaves the members with a name of even length for reader to skip.
func readRecursively(t *testing.T, reader *jsonvalue.Reader) {
	start := reader.GetOffset()
	if reader.PeekKind() == '[' {
		for range reader.ReadElements {
			readRecursively(t, reader)
		}
	} else {
		for name := range reader.ReadMembers {
			if len(name)%2 == 1 {
				readRecursively(t, reader)
			}
		}
	}
	if !reader.HasFailed() {
		assert.True(t, json.Valid(reader.GetValueSince(start)))
	}
}
