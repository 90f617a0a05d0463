package topology

// Liking is the former name of Score.
//
// Deprecated: Use Score.
type Liking = Score

// Liking is the former name of Score.
//
// Deprecated: Use Score.
func (f *Fit) Liking(node *Node) Score { return f.Score(node) }

// Good is the former name of BestOfSample.
//
// Deprecated: Use BestOfSample.
func (f *Fit) Good(nodes []*Node) *Node { return f.BestOfSample(nodes) }
