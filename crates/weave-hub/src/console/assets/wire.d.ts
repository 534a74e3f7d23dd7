// The JSON that the console's server takes and gives. Only the type checker reads this file.

export type Health = "healthy" | "degraded" | "down";
export type CallState =
    "running" | "awaiting_approval" | "waiting" | "completed" | "failed" | "canceled" | "denied";
export type ApprovalDecision = "approved" | "rejected" | "changes_requested";
export type Ending = ApprovalDecision | "expired";

export interface Standing {
    subject: string;
    capabilities: string[];
    trust: number | null;
    suspension: { reason: string; by: string | null; at: string } | null;
    changedBy: string | null;
    changedAt: string;
}

export interface Capability {
    name: string;
    description: string;
    tags: string[];
    inputSchema?: unknown;
    outputSchema?: unknown;
}

export interface Agent {
    id: string;
    name: string;
    description: string;
    version: string;
    health: Health;
    instances: { id: string; address: string; health: Health; registeredAt: string; seenAt: string }[];
    capabilities: Capability[];
    standing: Standing | null;
}

export interface Edge {
    caller: string;
    callee: string;
    calls: number;
    failures: number;
    denials: number;
    lastSeen: string;
}

export interface Dropped {
    agent: string;
    atAgent: number;
    evicted: number;
    refused: number;
}

export interface Person {
    issuer: string;
    subject: string;
    name?: string | null;
    email?: string | null;
}

export interface Call {
    direction: "inbound" | "outbound";
    caller: string;
    callee: string;
    user?: Person;
    capability: string;
    taskId?: string;
    state: CallState;
    startedAt: string;
    endedAt?: string;
    spanId: string;
    approvals?: Ending[];
}

export interface Decision {
    decisionId: string;
    direction: "inbound" | "outbound";
    caller: string;
    callee: string;
    user?: Person;
    operation: string;
    action: string;
    outcome: "allowed" | "denied" | "failed";
    reason?: string;
    time: string;
    traceId?: string;
    answer?: ApprovalDecision;
}

export interface RunSummary {
    traceId: string;
    root: Call;
    user?: Person;
    state: CallState;
    agents: string[];
    calls: number;
    denials: number;
    approvals: Ending[];
}

export interface RunNode {
    depth: number;
    reporter: string;
    call: Call;
    decisions: Decision[];
    logs: { time: string; level: string; message: string }[];
}

export interface Changes {
    agents: boolean;
    activity: boolean;
    approvals: boolean;
    awaitingApproval: string[];
    truncated: boolean;
}

/** A person who has signed in. */
export interface Approver {
    issuer: string;
    subject: string;
    email: string | null;
    name: string | null;
}

export interface Vote {
    caller: string;
    user?: Approver;
    decision: ApprovalDecision;
    at: string;
}

export interface ApprovalRequest {
    id: string;
    taskId: string;
    title: string;
    capability: string;
    requester: string;
    chain: string[];
    chainAttestedBy: string | null;
    user: Approver | null;
    traceId: string | null;
    askedAt: string | null;
    expiresAt: string;
    quorum: number;
    votes: Vote[];
    hindrance: { reason: string; message: string } | null;
    outcome: Ending | null;
    action: string;
    digest: string;
}

export interface Task {
    id: string;
    contextId: string;
    state: string;
    capability: string;
    version: string | null;
    durable: boolean;
    owner: string;
    user?: Person;
    chain: string[];
    traceId: string | null;
    startedAt: string | null;
    statusSince: string;
    waitsFor: string | null;
    wakesAt: string | null;
    problem: { kind: "held" | "stuck"; reason: string; since: string } | null;
}

/** The value is JSON text. */
export type Payload = { value: string } | { tooLarge: number };

export interface Step {
    name: string;
    state: "started" | "retrying" | "done" | "failed";
    failedAttempts: number;
    nextAttempt: string | null;
    result: Payload | null;
}

export interface TaskDetails extends Task {
    steps: Step[];
    earlierSteps: number;
    patches: string[];
    reruns: number;
    approvals: { id: string; approvers: string[]; expiresAt: string; action: Payload | null }[];
    calls: { agent: string; capability: string; taskId: string | null }[];
    payloads: { input: Payload; status: Payload; output: Payload } | null;
}

/** The answer of each route under `/api/`. */
export interface Answers {
    session: {
        operator: string;
        hub: string | null;
        idTemplate: string;
        isOperator: boolean;
        user: Approver | null;
    };
    "sign-out": { next: string | null };
    changes: Changes;
    agents: { agents: Agent[]; nextPageToken: string };
    standing: { standing: Standing | null };
    "set-standing": Standing;
    edges: { edges: Edge[]; dropped: Dropped[]; truncated: boolean };
    runs: { runs: RunSummary[]; nextPageToken: string; truncated: boolean };
    run: { summary: RunSummary; nodes: RunNode[]; decisions: Decision[]; truncated: boolean };
    decisions: { decisions: Decision[]; nextPageToken: string; truncated: boolean };
    approvals: { requests: ApprovalRequest[]; nextPageToken: string };
    "approval-agents": { agents: string[]; unanswered: number };
    decide: { decision: ApprovalDecision; votes?: Vote[]; needed?: number };
    tasks: { tasks: Task[]; nextPageToken: string };
    task: TaskDetails;
    "task-payloads": TaskDetails;
    "cancel-task": Task;
    "rerun-task": Task;
}
