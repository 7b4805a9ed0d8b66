// Package transfer moves shards, adapters and tokenizers between members, in chunks that are each checked.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
)

type chunkRequest struct {
	// Each request proves its own right, so a revocation or a lapsed lease stops a download at the next chunk.
	Credential custody.Credential `json:"credential"`
	Content    cid.Cid            `json:"content"`
	Chunk      int                `json:"chunk"`
}

type chunkReply struct{ wire.Body }

var chunkCall = wire.Call[chunkRequest, chunkReply]{
	Protocol: wire.ID("chunk"), MaxRequest: 16 << 10, MaxReply: manifest.ChunkBytes + 1024,
	Timeout: 3 * time.Minute, Rate: wire.Rate{PerSecond: 200, Burst: 1000}, MaxAtOnce: 16,
}

// Serve gives the files that find knows to the leased holders of this stage that admits accepts, and an entry's tokenizer to any member.
func Serve(h host.Host, dir folder.Dir, self folder.Membership, members *roster.Roster, admits func(stage int, id peer.ID) bool, find func(cid.Cid) (File, bool)) {
	chunkCall.Serve(h, nil, func(ctx context.Context, from peer.ID, request chunkRequest) (chunkReply, error) {
		file, err := authorise(ctx, self, members, from, request, find)
		if err == nil && !file.Public && !admits(self.Stage, from) {
			err = fmt.Errorf("the holders of stage %d have not approved your key", self.Stage)
		}
		if err != nil {
			return chunkReply{}, wire.Refuse(wire.Denied, "%v", err)
		}
		return replyWith(dir.Path(file.Name), file.Content, request.Chunk)
	})
}

func replyWith(path string, content manifest.Content, chunk int) (chunkReply, error) {
	if chunk < 0 || chunk >= content.Chunks() {
		return chunkReply{}, wire.Refuse(wire.Invalid, "there is no chunk %d", chunk)
	}
	data, err := readChunk(path, content, chunk)
	if err != nil { // The cause would tell a stranger our paths.
		return chunkReply{}, wire.Refuse(wire.Unavailable, "this peer cannot read that file now")
	}
	return chunkReply{wire.Body{Bytes: data}}, nil
}

func authorise(ctx context.Context, self folder.Membership, members *roster.Roster, from peer.ID, request chunkRequest, find func(cid.Cid) (File, bool)) (File, error) {
	file, found := find(request.Content)
	if found && file.Sealed && from == self.Manifest.Publisher {
		return file, nil
	}
	standing, err := members.Admit(ctx, from, request.Credential)
	if err != nil || found && file.Public {
		return file, err
	}
	if !found {
		return file, fmt.Errorf("this peer holds only stage %d, and has no such file", self.Stage)
	}
	stage := self.Stage
	if file.Sealed && !standing.IsClient() {
		stage = standing.Stage
	}
	err = members.WithRevocations(func(revoked *custody.Revocations) error {
		return standing.MayFetchShard(stage, time.Now(), revoked)
	})
	if err == nil && !members.IsLeased(standing) {
		err = errors.New("this peer has no recent report from the entry that gave your lease; try again")
	}
	return file, err
}

func readChunk(path string, content manifest.Content, chunk int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	offset, length := content.Span(chunk)
	data := make([]byte, length)
	_, err = file.ReadAt(data, offset)
	return data, errors.Join(err, file.Close())
}
