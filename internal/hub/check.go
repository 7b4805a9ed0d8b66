package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

const (
	maxSmallFileBytes = 100 << 20 // also safetensors' own limit on a header
	maxWeightsBytes   = 1 << 40
)

// remoteFile is what the server says of a file.
type remoteFile struct {
	name string
	size int64  // negative if unknown
	hash string // SHA-256, a Git blob's SHA-1, or empty
	etag string // to resume a file that has no hash
}

func isWeights(name string) bool { return strings.HasSuffix(name, ".safetensors") }

// limit is the most that may be written for the file.
func (f remoteFile) limit() int64 {
	limit := int64(maxSmallFileBytes)
	if isWeights(f.name) {
		limit = maxWeightsBytes
	}
	if f.size >= 0 {
		return min(limit, f.size)
	}
	return limit
}

// verify checks all that is known of the file against path, and returns its hash.
func (f remoteFile) verify(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if f.size >= 0 && info.Size() != f.size {
		return "", fmt.Errorf("it has %d bytes, not %d", info.Size(), f.size)
	}
	digest := sha256.New()
	if sha1Pattern.MatchString(f.hash) || f.hash == "" && !isWeights(f.name) {
		digest = sha1.New()
		_, _ = fmt.Fprintf(digest, "blob %d\x00", info.Size())
	}
	if _, err := io.Copy(digest, file); err != nil {
		return "", err
	}
	hash := hex.EncodeToString(digest.Sum(nil))
	if f.hash != "" && hash != f.hash {
		return "", fmt.Errorf("its hash is %s, not %s", hash, f.hash)
	}
	return hash, checkWhole(path, f.name)
}

// checkWhole catches a file that was cut short or replaced by an error page, without reading any weights.
func checkWhole(path, name string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if isWeights(name) {
		return checkSafetensors(file, info.Size())
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSmallFileBytes))
	if err == nil && strings.HasSuffix(name, ".json") && !json.Valid(data) {
		return errors.New("it is not whole JSON")
	}
	return err
}

func checkSafetensors(r io.Reader, size int64) error {
	var headerBytes int64
	var header map[string]struct {
		Offsets [2]int64 `json:"data_offsets"`
	}
	if binary.Read(r, binary.LittleEndian, &headerBytes) != nil || headerBytes > maxSmallFileBytes ||
		json.NewDecoder(io.LimitReader(r, headerBytes)).Decode(&header) != nil {
		return errors.New("it is not a safetensors file")
	}
	var end int64
	for _, tensor := range header {
		end = max(end, tensor.Offsets[1])
	}
	if have := size - 8 - headerBytes; have != end {
		return fmt.Errorf("it has %d bytes of tensors, and its header says %d", have, end)
	}
	return nil
}
