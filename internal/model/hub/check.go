package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	maxSmallFileBytes = 100 << 20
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
		return model.CheckSafetensors(file, info.Size())
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSmallFileBytes))
	if err == nil && strings.HasSuffix(name, ".json") && !json.Valid(data) {
		return errors.New("it is not whole JSON")
	}
	return err
}
