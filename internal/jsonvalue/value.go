// Package jsonvalue iterates over JSON objects and arrays with a [jsontext.Decoder], and returns parts of the input
// instead of copies. A [Value] is a string, and is read one level at a time. A [Reader] reads bytes at any depth.
package jsonvalue

import (
	"encoding/json/jsontext"
	"errors"
	"strings"
	"sync"
	"unicode/utf8"
)

// The errors of jsontext quote the input, so these replace them.
var (
	ErrSyntax      = errors.New("not valid JSON")
	ErrInvalidUTF8 = errors.New("not valid UTF-8")
)

// Value is the JSON text of one value. The zero Value is an absent one.
type Value string

// Kind returns the kind of v, based on its first character.
func (v Value) Kind() jsontext.Kind {
	text := strings.TrimLeft(string(v), " \t\r\n")
	if text == "" {
		return 0
	}
	return jsontext.Value{text[0]}.Kind()
}

// DescribeKind returns the name of kind for an error message, such as "JSON object".
func DescribeKind(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "JSON object"
	case '[':
		return "JSON array"
	case 't', 'f':
		return "JSON boolean"
	case '"', '0', 'n':
		return "JSON " + kind.String()
	}
	return "JSON value"
}

// Unquote returns the content of a string that an iteration produced, or "" if v is of another kind.
// It returns [ErrInvalidUTF8] for invalid bytes or an unpaired surrogate, and never substitutes U+FFFD.
func (v Value) Unquote() (string, error) {
	if len(v) < len(`""`) || v[0] != '"' {
		return "", nil
	}
	if content := string(v[1 : len(v)-1]); !strings.Contains(content, `\`) && utf8.ValidString(content) {
		return content, nil
	}
	content, err := jsontext.AppendUnquote(make([]byte, 0, len(v)), v)
	if err != nil {
		return "", ErrInvalidUTF8
	}
	return string(content), nil
}

// UnquoteOrEmpty is [Value.Unquote] for callers that treat an invalid string as an absent one.
func (v Value) UnquoteOrEmpty() string {
	content, _ := v.Unquote()
	return content
}

// GetMember returns the last member of v with that name. It is absent if v is not a valid object or has no such member.
func (v Value) GetMember(name string) (member Value) {
	err := v.VisitMembers(func(memberName string, value Value) {
		if memberName == name {
			member = value
		}
	})
	if err != nil {
		return ""
	}
	return member
}

var readerPool = sync.Pool{New: func() any { return new(Reader) }}

// VisitMembers calls visit for each member if v is an object. It returns [ErrSyntax] unless v is one JSON value.
// Duplicate names and invalid UTF-8 are not syntax errors.
func (v Value) VisitMembers(visit func(name string, value Value)) error {
	reader, _ := readerPool.Get().(*Reader)
	defer readerPool.Put(reader)
	reader.reset(append(reader.input[:0], v...))
	for isOpen := reader.openContainer('{'); isOpen && reader.hasNext('}'); {
		if name, value := v.readSubstring(reader), v.readSubstring(reader); !reader.hasFailed {
			visit(name.UnquoteOrEmpty(), value)
		}
	}
	return reader.ReadEnd()
}

// readSubstring returns the next value of reader, whose input is v, as a substring of v.
func (v Value) readSubstring(reader *Reader) Value {
	size := len(reader.ReadValue())
	return v[reader.GetOffset()-size : reader.GetOffset()]
}
