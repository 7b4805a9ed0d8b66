package corpus

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	// maxRowBytes bounds a line, a row of a table or an item of an array. It is the tokenizer's limit too.
	maxRowBytes = 8 << 20
	// Plain text is tokenized in passages of up to this size.
	passageBytes = 1 << 20
)

var errRowTooLong = fmt.Errorf("it is over the limit of %d MiB: divide it", maxRowBytes>>20)

// A format is a kind of file, and what its rows are called.
type format struct{ name, unit string }

var (
	plainText   = format{"plain text", "line"}
	jsonLines   = format{"JSON Lines", "line"}
	jsonArray   = format{"a JSON array", "item"}
	table       = format{"a table", "line"}
	parquetFile = format{"Parquet", "row"}
)

// A row is a record in JSON, whatever the file's format, or a passage of plain text.
type row struct {
	file   string
	format format
	number int
	text   string
	// fault spoils this row alone.
	fault error
}

func (r row) place() string { return fmt.Sprintf("%s, %s %d", r.file, r.format.unit, r.number) }

func (r row) fail(err error) error { return fmt.Errorf("%s: %w", r.place(), err) }

// A source gives a file's rows, and then io.EOF.
type source func() (row, error)

// content is a file's bytes.
type content interface {
	io.Reader
	io.ReaderAt
}

var decompressors = map[string]func(io.Reader) (io.Reader, error){
	".gz":  func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	".bz2": func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil }, //nolint:unparam // The table has one type.
	".xz":  func(r io.Reader) (io.Reader, error) { return xz.NewReader(bufio.NewReader(r)) },
	// With no concurrency it starts no goroutine, and so needs no closing.
	".zst": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
}

const saveAsCSV = "save the sheet as CSV, in UTF-8"

// otherFormats has the remedy for files that people are likely to try.
var otherFormats = map[string]string{
	".xlsx": saveAsCSV, ".xls": saveAsCSV, ".ods": saveAsCSV, ".numbers": saveAsCSV,
	".arrow": "load the data set in Python, and save it with to_parquet(FILE)", ".zip": "unpack it",
}

// extensions returns those of a name's format and of its compression, in lower case. Either may be empty.
func extensions(name string) (kind, compression string) {
	name = strings.ToLower(name)
	if kind = filepath.Ext(name); decompressors[kind] == nil {
		return kind, ""
	}
	return filepath.Ext(strings.TrimSuffix(name, kind)), kind
}

// Stem is a file's name without its folder and extensions.
func Stem(path string) string {
	name := filepath.Base(path)
	kind, compression := extensions(name)
	return name[:len(name)-len(kind)-len(compression)]
}

// These find JSON under any name, even when it is cut short or has Python's quotes.
var (
	objectStart = regexp.MustCompile(`^\{\s*["']`)
	arrayStart  = regexp.MustCompile(`^\[[\s[]*\{\s*["']`)
)

func openSource(name string, file content, size int64) (_ source, err error) {
	kind, compression := extensions(name)
	if kind == ".parquet" && compression == "" {
		return parquetRows(name, file, size)
	}
	if remedy := otherFormats[kind]; remedy != "" {
		return nil, fmt.Errorf("%s is in a format that is not read: %s", name, remedy)
	}
	var r io.Reader = file
	if compression != "" {
		if r, err = decompressors[compression](r); err != nil {
			return nil, fmt.Errorf("%s is not a whole %s file (%w): fetch it again, or mend its name", name, compression, err)
		}
	}
	in := &textReader{Reader: bufio.NewReaderSize(text.NewPlainReader(r), passageBytes), file: name, number: 1}
	head, err := in.peek()
	if err != nil {
		return nil, err
	}
	head = bytes.TrimSpace(head)
	isJSON := kind == ".json" || kind == ".jsonl" || kind == ".ndjson"
	switch {
	case kind == ".csv", kind == ".tsv", !isJSON && startsAsTSV(head):
		return tableRows(in)
	case arrayStart.Match(head), bytes.HasPrefix(head, []byte("[")) && (isJSON || json.Valid(head)):
		return in.arrayRows(), nil
	case isJSON, objectStart.Match(head):
		return in.jsonLine, nil
	}
	return in.passage, nil
}

// A textReader counts a file's lines as it reads them.
type textReader struct {
	*bufio.Reader
	file   string
	number int // of the next line
	// unread is what has been taken from the file for a passage, and not yet given.
	unread string
}

func (t *textReader) damaged(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("%s cannot be read past line %d (%w): fetch it again, or leave it out", t.file, t.number, err)
}

// peek returns the next passageBytes, or all that is left.
func (t *textReader) peek() ([]byte, error) {
	head, err := t.Peek(passageBytes)
	return head, t.damaged(err)
}

// line returns the next one, without its end.
func (t *textReader) line(f format) (row, error) {
	r := row{file: t.file, format: f, number: t.number}
	var line []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		if part, err = t.ReadSlice('\n'); len(line) <= maxRowBytes {
			line = append(line, part...)
		}
	}
	if err := t.damaged(err); err != nil {
		return r, err
	}
	if len(line) == 0 {
		return r, io.EOF
	}
	t.number++
	if utf8.Valid(line) { // Files that were joined have a byte order mark at each seam.
		line = bom.Decode(line)
	}
	if r.text = strings.TrimSuffix(string(line), "\n"); len(line) > maxRowBytes {
		r.fault = errRowTooLong
	} else if !text.IsPlain(r.text) {
		r.fault = text.ErrNotPlain
	}
	return r, nil
}

func (t *textReader) jsonLine() (row, error) {
	for {
		r, err := t.line(jsonLines)
		if r.text = strings.TrimSpace(r.text); err != nil || r.text != "" {
			return r, err
		}
	}
}

// passage gives a line that is not text as a row of its own, so that it spoils no other.
func (t *textReader) passage() (r row, err error) {
	if t.unread == "" {
		if t.unread, err = t.chunk(); err != nil {
			return r, err
		}
	}
	r, end := row{file: t.file, format: plainText, number: t.number}, 0
	for line := range strings.Lines(t.unread) {
		if !text.IsPlain(line) {
			if end == 0 {
				end, r.fault = len(line), text.ErrNotPlain
			}
			break
		}
		end += len(line)
	}
	r.text, t.unread = t.unread[:end], t.unread[end:]
	t.number += strings.Count(r.text, "\n")
	return r, nil
}

// chunk ends at a line's end where it can, or else between words.
func (t *textReader) chunk() (string, error) {
	head, err := t.peek()
	if err != nil {
		return "", err
	}
	if len(head) == 0 {
		return "", io.EOF
	}
	if len(head) == passageBytes {
		end := bytes.LastIndexByte(head, '\n')
		if end <= 0 {
			end = bytes.LastIndexFunc(head, unicode.IsSpace)
		}
		if end <= 0 {
			for end = len(head) - 1; end > len(head)-utf8.UTFMax && !utf8.RuneStart(head[end]); {
				end--
			}
		}
		head = head[:end]
	}
	chunk := string(head)
	_, _ = t.Discard(len(head)) // They are in the buffer.
	return chunk, nil
}

func (t *textReader) arrayRows() source {
	limited := &io.LimitedReader{R: t, N: maxRowBytes}
	decoder, r := json.NewDecoder(limited), row{file: t.file, format: jsonArray}
	_, _ = decoder.Token() // The bracket has been seen.
	return func() (row, error) {
		r.number, limited.N = r.number+1, maxRowBytes
		var item json.RawMessage
		var err error
		if decoder.More() {
			err = decoder.Decode(&item)
		} else if _, err = decoder.Token(); err == nil {
			if _, err := decoder.Token(); errors.Is(err, io.EOF) {
				return r, io.EOF
			}
			return r, fmt.Errorf("%s goes on after its JSON array: write one array, or one object on each line", t.file)
		}
		switch {
		case err != nil && limited.N == 0:
			return r, r.fail(errRowTooLong)
		case err != nil:
			return r, r.fail(fmt.Errorf("it is not whole JSON (%s): mend the file", err.Error()))
		}
		if r.text, r.fault = string(item), nil; !text.IsPlain(r.text) {
			r.fault = text.ErrNotPlain
		}
		return r, nil
	}
}
