package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

const checksumField = `{"checksum":"`

// MarshalChecked encodes a struct as JSON whose first field is a checksum of the bytes that follow it.
func MarshalChecked(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return withChecksum(data[1:]), nil
}

// UnmarshalChecked decodes JSON, and checks the checksum if it has one. Snapshots once had none.
func UnmarshalChecked(data []byte, value any) error {
	if _, fields, _ := bytes.Cut(data, []byte(",")); bytes.HasPrefix(data, []byte(checksumField)) && !bytes.Equal(data, withChecksum(fields)) {
		return errors.New("its checksum does not match")
	}
	return json.Unmarshal(data, value)
}

func withChecksum(fields []byte) []byte {
	return fmt.Appendf(nil, `%s%08x",%s`, checksumField, crc32.ChecksumIEEE(fields), fields)
}
