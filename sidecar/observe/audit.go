package observe

// AuditSummary is the reason of the one Event on a StorageClass that lists the pods which pinning would have saved.
const (
	AuditSummary Reason = "AuditSummary"
)
