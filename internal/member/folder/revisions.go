package folder

import (
	"path"

	"github.com/gimbal/gimbal/internal/member/revision"
)

// OfWeights returns the folder that has a shard or a share of some weights. For the manifest's, that is d itself.
func (d Dir) OfWeights(w revision.Weights) Dir {
	if w == "" {
		return d
	}
	return Dir(d.Path(Name(path.Join(string(Revised), string(w)))))
}

// ShardOf names a revision's shard.
func ShardOf(r *revision.Revision) Name {
	if r.Weights == "" {
		return Shard
	}
	return Name(path.Join(string(Revised), string(r.Weights), string(Shard)))
}

// TextOf names a revision's tokenizer and chat template.
func TextOf(r *revision.Revision) Name {
	if r.FoundingText {
		return Text
	}
	return Name(path.Join(string(Revised), r.Text.CID.String()+".json"))
}
