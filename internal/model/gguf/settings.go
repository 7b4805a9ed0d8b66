package gguf

import (
	"fmt"
	"math"
	"strconv"
)

const maxArray = 1 << 22 // Llama 3 has 280,147 merges

// Settings is a model's metadata. Whatever their widths in the file, values are
// int, float64, bool, string, or a slice of one of those.
type Settings struct {
	values map[string]any
	// Err is the first mistake that Get or Need found.
	Err error
}

// Get returns a setting, or fallback if the file has none.
func Get[T any](s *Settings, key string, fallback T) T {
	value, found := s.values[key]
	if !found {
		return fallback
	}
	typed, ok := value.(T)
	if !ok && s.Err == nil {
		s.Err = fmt.Errorf("the setting %s is of type %T, not %T, which is not supported; choose another model", key, value, fallback)
	}
	return typed
}

// Need returns a setting that the file must have.
func Need[T any](s *Settings, key string) (zero T) {
	if _, found := s.values[key]; !found && s.Err == nil {
		s.Err = fmt.Errorf("the setting %s is missing; convert the model again with a current llama.cpp", key)
	}
	return Get(s, key, zero)
}

func (r *reader) settings(count int) *Settings {
	values := map[string]any{}
	for i := 0; i < count && r.err == nil; i++ {
		key := r.newKey(values)
		code, length := r.uint32(), -1
		if code == valueArray {
			code, length = r.uint32(), r.bounded("length of an array", maxArray)
		}
		switch code {
		case valueString:
			values[key] = oneOrMany(r, length, r.longString)
		case valueBool:
			values[key] = oneOrMany(r, length, func() bool { return r.unsigned(1) != 0 })
		case valueFloat32:
			values[key] = oneOrMany(r, length, r.decimal)
		case valueFloat64:
			values[key] = oneOrMany(r, length, func() float64 { return math.Float64frombits(r.uint64()) })
		default:
			values[key] = oneOrMany(r, length, func() int { return r.integer(key, code) })
		}
	}
	return &Settings{values: values}
}

func oneOrMany[T any](r *reader, length int, read func() T) any {
	if length < 0 {
		return read()
	}
	var values []T // grown as it is read, since length may lie
	for len(values) < length && r.err == nil {
		values = append(values, read())
	}
	return values
}

func (r *reader) longString() string {
	return string(r.take(int64(r.bounded("length of a string", maxHeader))))
}

// decimal gives the number that config.json had: 1e-05, and not 9.99999974e-06.
func (r *reader) decimal() float64 {
	f, _ := strconv.ParseFloat(strconv.FormatFloat(float64(math.Float32frombits(r.uint32())), 'g', -1, 32), 64)
	return f
}

func (r *reader) integer(key string, code uint32) int {
	switch code {
	case valueUint8:
		return int(r.unsigned(1))
	case valueInt8:
		return int(int8(r.unsigned(1)))
	case valueUint16:
		return int(r.unsigned(2))
	case valueInt16:
		return int(int16(r.unsigned(2)))
	case valueUint32:
		return int(r.uint32())
	case valueInt32:
		return int(int32(r.uint32()))
	case valueUint64, valueInt64:
		return int(r.uint64())
	}
	r.fail(fmt.Errorf("metadata %.80q has type %d, which is not supported", key, code))
	return 0
}
