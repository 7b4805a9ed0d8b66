package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/parquet-go/parquet-go"

	"github.com/gimbal/gimbal/internal/model/text"
)

func parquetRows(name string, file io.ReaderAt, size int64) (source, error) {
	// The library panics on some damaged files.
	guard := func(read func() error) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("%v", cause)
			}
			_, isDisks := errors.AsType[*fs.PathError](err)
			if err != nil && err != io.EOF && !isDisks { //nolint:errorlint // Only a bare one is the end of the rows.
				err = fmt.Errorf("%s is not a whole Parquet file (%s): fetch it again, or leave it out", name, err.Error())
			}
		}()
		return read()
	}
	var reader *parquet.GenericReader[any]
	err := guard(func() error {
		opened, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
		if err != nil {
			return errors.New(err.Error())
		}
		reader = parquet.NewGenericReader[any](opened)
		return nil
	})
	r := row{file: name, format: parquetFile}
	return func() (row, error) {
		r.number++
		err := guard(func() error {
			values := make([]any, 1)
			if n, err := reader.Read(values); n == 0 {
				return err
			}
			if r.text, r.fault = string(appendJSON(nil, reader.Schema(), values[0])), nil; len(r.text) > maxRowBytes {
				r.fault = errRowTooLong
			}
			return nil
		})
		return r, err
	}, err
}

// appendJSON keeps the columns' order, which a template that prints a tool would show. Within a column it leaves out null fields,
// since Parquet gives every object the fields of all the others. A null column stays, to tell an empty cell from another layout.
func appendJSON(out []byte, node parquet.Node, value any) []byte {
	switch value := value.(type) {
	case []any:
		element := node
		if !node.Repeated() { // A list is a group round a repeated group round its element.
			element = node.Fields()[0].Fields()[0]
		}
		out = append(out, '[')
		for _, item := range value {
			out = append(appendJSON(out, element, item), ',')
		}
		return closeJSON(out, ']')
	case map[string]any:
		if node.Leaf() || node.Type().LogicalType() != nil { // It is JSON or a map, whose keys are data.
			break
		}
		_, isRow := node.(*parquet.Schema)
		out = append(out, '{')
		for _, field := range node.Fields() {
			if inner := value[field.Name()]; inner != nil || isRow {
				out = append(appendJSON(out, nil, field.Name()), ':')
				out = append(appendJSON(out, field, inner), ',')
			}
		}
		return closeJSON(out, '}')
	case []byte:
		if text.IsPlain(string(value)) { // Older writers do not mark text as such.
			return appendJSON(out, nil, string(value))
		}
	}
	written, err := json.Marshal(value)
	if err != nil { // pandas writes NaN for a missing value.
		return append(out, "null"...)
	}
	return append(out, written...)
}

func closeJSON(out []byte, bracket byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, bracket)
}
