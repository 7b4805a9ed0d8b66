package manifest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// ChunkBytes is the size of the pieces in which content is sent and checked.
const ChunkBytes = 2 << 20

// Content names a file, and lets each chunk be checked as it arrives.
type Content struct {
	CID   cid.Cid `json:"cid"` // raw, SHA-256 of the whole file
	Bytes int64   `json:"bytes"`
	// ChunkHashes holds the SHA-256 of each chunk, end to end.
	ChunkHashes []byte `json:"chunk_hashes"`
}

// Describe reads a file to its end.
func Describe(r io.Reader) (Content, error) {
	var content Content
	whole := sha256.New()
	for {
		chunk := sha256.New()
		n, err := io.CopyN(io.MultiWriter(whole, chunk), r, ChunkBytes)
		if n > 0 {
			content.Bytes += n
			content.ChunkHashes = chunk.Sum(content.ChunkHashes)
		}
		if errors.Is(err, io.EOF) {
			content.CID = cidOf([sha256.Size]byte(whole.Sum(nil)))
			return content, nil
		}
		if err != nil {
			return Content{}, err
		}
	}
}

// DescribeBytes is Describe for a file in memory.
func DescribeBytes(data []byte) Content {
	content, _ := Describe(bytes.NewReader(data)) // Such a reader never fails.
	return content
}

// Chunks is the number of chunks.
func (c Content) Chunks() int { return len(c.ChunkHashes) / sha256.Size }

// Span returns where a chunk lies in the file.
func (c Content) Span(chunk int) (offset int64, length int) {
	offset = int64(chunk) * ChunkBytes
	return offset, int(min(ChunkBytes, c.Bytes-offset))
}

// Matches reports whether data is that chunk.
func (c Content) Matches(chunk int, data []byte) bool {
	sum := sha256.Sum256(data)
	return bytes.Equal(sum[:], c.ChunkHashes[chunk*sha256.Size:][:sha256.Size])
}

// Missing lists the chunks that a file lacks or has wrong.
func (c Content) Missing(file io.ReaderAt) ([]int, error) {
	var missing []int
	buffer := make([]byte, ChunkBytes)
	for chunk := range c.Chunks() {
		offset, length := c.Span(chunk)
		n, err := file.ReadAt(buffer[:length], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if !c.Matches(chunk, buffer[:n]) {
			missing = append(missing, chunk)
		}
	}
	return missing, nil
}

// Validate checks a description that a stranger gave.
func (c Content) Validate() error {
	if !c.CID.Defined() || c.Bytes <= 0 || int64(len(c.ChunkHashes)) != ((c.Bytes-1)/ChunkBytes+1)*sha256.Size {
		return fmt.Errorf("a file of %d bytes has no CID, or the wrong number of chunk hashes", c.Bytes)
	}
	return nil
}

func cidOf(digest [sha256.Size]byte) cid.Cid {
	hash, _ := multihash.Encode(digest[:], multihash.SHA2_256) // It never fails.
	return cid.NewCidV1(cid.Raw, hash)
}
