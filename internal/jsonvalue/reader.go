package jsonvalue

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"unicode/utf8"
)

// Reader reads nested objects and arrays in one pass, without copying its input. After a syntax error, it returns zero
// values and every loop ends. Duplicate names and invalid UTF-8 are not syntax errors.
type Reader struct {
	decoder   jsontext.Decoder
	source    bytes.Buffer // wraps input, which the decoder then reads in place
	input     []byte
	buffer    []byte // for unescaped strings
	hasFailed bool
}

// NewReader returns a reader at the start of input.
func NewReader(input []byte) *Reader {
	reader := new(Reader)
	reader.reset(input)
	return reader
}

var decoderOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func (r *Reader) reset(input []byte) {
	r.source, r.input, r.hasFailed = *bytes.NewBuffer(input), input, false
	r.decoder.Reset(&r.source, decoderOptions...)
}

// HasFailed reports whether the reader has found a syntax error.
func (r *Reader) HasFailed() bool { return r.hasFailed }

// GetOffset returns the number of bytes that have been read.
func (r *Reader) GetOffset() int { return int(r.decoder.InputOffset()) }

// PeekKind returns the kind of the next value.
func (r *Reader) PeekKind() jsontext.Kind { return r.decoder.PeekKind() }

// ReadEnd returns [ErrSyntax] unless all of the input has been read, and is valid.
func (r *Reader) ReadEnd() error {
	if _, err := r.decoder.ReadToken(); r.hasFailed || !errors.Is(err, io.EOF) {
		return ErrSyntax
	}
	return nil
}

// ReadMembers consumes the next value and, if it is an object, yields each name with the reader at its value.
// It skips a value that the loop body does not read. Reading a string can overwrite name.
func (r *Reader) ReadMembers(yield func(name []byte) bool) {
	for isOpen := r.openContainer('{'); isOpen && r.hasNext('}'); {
		name := r.ReadString()
		offset := r.GetOffset()
		if !yield(name) {
			return
		}
		r.skipIfUnread(offset)
	}
}

// ReadElements is [Reader.ReadMembers] for an array.
func (r *Reader) ReadElements(yield func() bool) {
	for isOpen := r.openContainer('['); isOpen && r.hasNext(']'); {
		offset := r.GetOffset()
		if !yield() {
			return
		}
		r.skipIfUnread(offset)
	}
}

// ReadValue returns the next value as a slice of the input.
func (r *Reader) ReadValue() jsontext.Value {
	value, err := r.decoder.ReadValue()
	r.hasFailed = r.hasFailed || err != nil
	end := r.GetOffset()
	return r.input[end-len(value) : end]
}

// GetValueSince returns the one value that has been read since offset.
func (r *Reader) GetValueSince(offset int) jsontext.Value {
	return bytes.TrimLeft(r.input[offset:r.GetOffset()], " \t\r\n,:")
}

// ReadString returns nil unless the next value is a valid string. The next call can overwrite the result.
func (r *Reader) ReadString() []byte {
	content, _ := r.Unquote(r.ReadValue())
	return content
}

// Unquote is [Value.Unquote] for a value that r has read. The next call can overwrite the result.
func (r *Reader) Unquote(value jsontext.Value) (content []byte, err error) {
	if len(value) == 0 || value[0] != '"' {
		return nil, nil
	}
	if bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value) {
		return value[1 : len(value)-1], nil
	}
	if r.buffer, err = jsontext.AppendUnquote(r.buffer[:0], value); err != nil {
		return nil, ErrInvalidUTF8
	}
	return r.buffer, nil
}

// openContainer consumes the first token of an object or array of that kind, or all of any other value.
func (r *Reader) openContainer(kind jsontext.Kind) (isOpen bool) {
	if isOpen = r.PeekKind() == kind; isOpen {
		r.readToken()
	} else {
		r.ReadValue()
	}
	return isOpen
}

// hasNext reports whether the current object or array has another child. If not, it consumes the end token.
func (r *Reader) hasNext(end jsontext.Kind) bool {
	if !r.hasFailed && r.PeekKind() == end {
		r.readToken()
		return false
	}
	return !r.hasFailed
}

func (r *Reader) skipIfUnread(offset int) {
	if r.GetOffset() == offset {
		r.ReadValue()
	}
}

func (r *Reader) readToken() {
	_, err := r.decoder.ReadToken()
	r.hasFailed = r.hasFailed || err != nil
}
