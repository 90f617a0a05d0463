package inject

import (
	"regexp"
	"strconv"
)

// beforeRateFlags matches the tags of attachers that would exit on flags they do not know.
var beforeRateFlags = regexp.MustCompile(`:v([0-2]\.\d+|3\.[01])\.\d`)

// tune raises the limits that would otherwise make the attacher the slowest part of a failover:
// at its defaults it writes to the API five times a second, and each volume takes several writes.
func (in *injection) tune(c *container) error {
	if beforeRateFlags.MatchString(c.ImageName()) {
		in.report.warnf("%s: %s is too old to have its API rate raised, so failover will be slower.", in.workload, c.Image)
		return nil
	}
	// Each added flag goes right after --csi-address, so they end up in the reverse of this order.
	for _, limit := range []struct {
		flag              string
		byDefault, wanted int
	}{
		{"worker-threads", 10, 500},
		{"kube-api-burst", 10, 400},
		{"kube-api-qps", 5, 200},
	} {
		text, _ := c.FlagValue(limit.flag, strconv.Itoa(limit.byDefault))
		current, err := strconv.ParseFloat(text, 64)
		switch {
		case err != nil:
			in.report.warnf("%s: container %q keeps --%s=%s, whose value the manifest does not show. A fast failover needs %d.",
				in.workload, c.Name, limit.flag, text, limit.wanted)
		case current >= float64(limit.wanted) || current < 0: // To client-go, a negative rate is no limit.
			in.report.notef("%s: --%s=%s is enough", c.Name, limit.flag, text)
		default:
			if err := in.record.setFlag(c, limit.flag, strconv.Itoa(limit.wanted)); err != nil {
				return err
			}
			in.report.notef("%s: raised --%s from %s to %d, for a fast failover", c.Name, limit.flag, text, limit.wanted)
		}
	}
	return nil
}
