CREATE SCHEMA pramen;
CREATE TABLE pramen.answers (
    key bytea NOT NULL,
    value bytea,
    error text,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    function text NOT NULL,
    model text NOT NULL,
    recorded_at timestamp with time zone NOT NULL,
    CONSTRAINT answers_key_check CHECK ((length(key) = 32))
);
CREATE TABLE pramen.batch_keys (
    key bytea NOT NULL,
    batch text NOT NULL
);
CREATE TABLE pramen.batches (
    id text NOT NULL,
    record text NOT NULL
);
CREATE TABLE pramen.checkpoints (
    target regclass NOT NULL,
    checkpoint text NOT NULL COLLATE pg_catalog."C",
    unit text NOT NULL COLLATE pg_catalog."C",
    size bigint NOT NULL,
    tag text NOT NULL,
    run_id uuid NOT NULL,
    loaded_at timestamp with time zone DEFAULT now() NOT NULL,
    content text
);
CREATE TABLE pramen.format (
    version integer NOT NULL
);
CREATE TABLE pramen.history (
    run_id uuid NOT NULL,
    committed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    job text,
    author name DEFAULT CURRENT_USER NOT NULL,
    databases integer NOT NULL,
    steps json NOT NULL,
    targets regclass[] NOT NULL,
    is_kept boolean DEFAULT true NOT NULL,
    undone_at timestamp with time zone
);
CREATE TABLE pramen.rejects (
    id bigint NOT NULL,
    run_id uuid NOT NULL,
    target text NOT NULL,
    reason text NOT NULL,
    location text,
    record text NOT NULL,
    rejected_at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE pramen.rejects ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pramen.rejects_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE pramen.run_checkpoints (
    run_id uuid NOT NULL,
    prior pramen.checkpoints NOT NULL
);
ALTER TABLE ONLY pramen.run_checkpoints REPLICA IDENTITY FULL;
CREATE TABLE pramen.run_journal (
    hash bigint,
    run_id uuid NOT NULL,
    step integer NOT NULL,
    target regclass NOT NULL,
    key text NOT NULL,
    prior text
);
ALTER TABLE ONLY pramen.run_journal REPLICA IDENTITY FULL;
CREATE TABLE pramen.runs (
    run_id uuid NOT NULL,
    status text NOT NULL,
    decided_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    is_awaited boolean DEFAULT true NOT NULL
);
CREATE TABLE pramen.sources (
    target regclass NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    table_name text NOT NULL,
    statement bigint NOT NULL,
    noted_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE pramen.undo_01a2df01c4f176b0ba84fe08419c1b91_2 (
    n integer
);
CREATE TABLE public.appended (
    id integer,
    price numeric,
    _pramen_run_id uuid
);
CREATE TABLE public.created (
    column1 bigint
);
CREATE TABLE public.merged (
    id integer NOT NULL,
    price numeric
);
CREATE TABLE public.replaced (
    n integer
);
INSERT INTO pramen.answers VALUES ('\xd35ee77db2a09b81962354718d5042da8d3989843128b856f4645dedf7588be7', '\x79', NULL, 10, 2, 0, 'ai.classify', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.answers VALUES ('\xde2f087b09900180830ba837dd4331743376fff8145b65d5718a6d8ca683d503', '\x6261', NULL, 10, 2, 0, 'ai.generate', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.answers VALUES ('\x16cdf24b36088cc6a5cef47dfce3950bdec02ad28c5bd73b666359f144936e1f', '\x74727565', NULL, 10, 2, 0, 'ai.filter', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.answers VALUES ('\xded5241aaeb1367419f2e23c546627474dcabf487de8366bdf6f86c118d6188b', '\x302e3031', NULL, 10, 2, 0, 'ai.score', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.answers VALUES ('\x1a6d3b94b6216b0a0944943dcee8433afe1eb58277c6e020e8fd1373e6bceae1', '\x7b226e223a377d', NULL, 10, 2, 0, 'ai.extract', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.answers VALUES ('\x0cdae3e9862906b803945e3338e72a57df96e1e2525ba5dd807a1e4ee11b770f', '\x0000803f0000803f', NULL, 1, 0, 0, 'ai.embed', 'mock', '2027-01-04 18:27:44+13:45');
INSERT INTO pramen.checkpoints VALUES ('public.appended', 'inbox', 'a.csv', 23, '1700000000000000000', '01a2df01-c4f1-76b0-ba84-fe08419c1b91', '2027-01-04 18:27:45.010712+13:45', '9fed0157ac0109ca 3c1e74d009f4b063 4f7324384e2dfaa6 23 8099816c28cbcf08 8099816c28cbcf08 1');
INSERT INTO pramen.checkpoints VALUES ('public.merged', 'inbox', 'a.csv', 23, '1700000000000000000', '01a2df01-c4f1-76b0-ba84-fe08419c1b91', '2027-01-04 18:27:45.010712+13:45', '9fed0157ac0109ca 3c1e74d009f4b063 4f7324384e2dfaa6 23 8099816c28cbcf08 8099816c28cbcf08 1');
INSERT INTO pramen.format VALUES (2);
INSERT INTO pramen.history VALUES ('01a2df01-c4f1-76b0-ba84-fe08419c1b91', '2027-01-04 18:27:45.063693+13:45', NULL, 'postgres', 1, '[{"table":"pg.public.appended","act":"append","rows":2,"record":{"kind":"stamped"},"appended":{"columns":[["id","integer"],["price","numeric"],["_pramen_run_id","uuid"]],"fingerprint":"15726611699193672716"},"claims":{"checkpoints":"table","has_unmatched_keys":false,"reads_target":false}},{"table":"pg.public.merged","act":"upsert","rows":2,"record":{"kind":"journaled","columns":[["id","integer"],["price","numeric"]],"key":["id"]},"claims":{"checkpoints":"table","has_unmatched_keys":false,"reads_target":false}},{"table":"pg.public.replaced","act":"overwrite","rows":1,"record":{"kind":"saved","state":{"columns":[["n","integer"]],"fingerprint":"1:-2304800904684452378"}}},{"table":"pg.public.created","act":"create","rows":1,"record":{"kind":"created","state":{"columns":[["column1","bigint"]],"fingerprint":"1:8241016843530791457"}}}]', '{public.appended,public.merged,public.replaced,public.created}', true, NULL);
INSERT INTO pramen.run_journal VALUES (5517065409745324283, '01a2df01-c4f1-76b0-ba84-fe08419c1b91', 1, 'public.merged', '(1)', '(1,9.90)');
INSERT INTO pramen.run_journal VALUES (3775885742749315740, '01a2df01-c4f1-76b0-ba84-fe08419c1b91', 1, 'public.merged', '(2)', NULL);
INSERT INTO pramen.runs VALUES ('01a2df01-c4f1-76b0-ba84-fe08419c1b91', 'committed', '2027-01-04 18:27:45.064995+13:45', false);
INSERT INTO pramen.sources VALUES ('public.appended', 'inbox', '"public"."appended"', 293696966118024, '2027-01-04 18:27:45.017386+13:45');
INSERT INTO pramen.sources VALUES ('public.appended', 'pramen: afresh', '"public"."appended"', 0, '2027-01-04 18:27:45.017769+13:45');
INSERT INTO pramen.sources VALUES ('public.merged', 'inbox', '"public"."merged"', 323537778385604, '2027-01-04 18:27:45.036404+13:45');
INSERT INTO pramen.sources VALUES ('public.merged', 'pramen: afresh', '"public"."merged"', 0, '2027-01-04 18:27:45.036585+13:45');
INSERT INTO pramen.undo_01a2df01c4f176b0ba84fe08419c1b91_2 VALUES (5);
INSERT INTO public.appended VALUES (1, 1.10, '01a2df01-c4f1-76b0-ba84-fe08419c1b91');
INSERT INTO public.appended VALUES (2, 2.50, '01a2df01-c4f1-76b0-ba84-fe08419c1b91');
INSERT INTO public.created VALUES (1);
INSERT INTO public.merged VALUES (1, 1.10);
INSERT INTO public.merged VALUES (2, 2.50);
INSERT INTO public.replaced VALUES (6);
SELECT pg_catalog.setval('pramen.rejects_id_seq', 1, false);
ALTER TABLE ONLY pramen.answers
    ADD CONSTRAINT answers_pkey PRIMARY KEY (key);
ALTER TABLE ONLY pramen.batch_keys
    ADD CONSTRAINT batch_keys_pkey PRIMARY KEY (key);
ALTER TABLE ONLY pramen.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pramen.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (target, checkpoint, unit);
ALTER TABLE ONLY pramen.format
    ADD CONSTRAINT format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY pramen.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY pramen.rejects
    ADD CONSTRAINT rejects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pramen.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY pramen.sources
    ADD CONSTRAINT sources_pkey PRIMARY KEY (target, source);
ALTER TABLE ONLY public.merged
    ADD CONSTRAINT merged_pkey PRIMARY KEY (id);
CREATE INDEX history_committed_at_idx ON pramen.history USING btree (committed_at) WHERE is_kept;
CREATE INDEX history_undone ON pramen.history USING btree (run_id) WHERE (undone_at IS NOT NULL);
CREATE INDEX run_journal_run_id_idx ON pramen.run_journal USING btree (run_id);
CREATE INDEX runs_by_age ON pramen.runs USING btree (is_awaited, decided_at);
ALTER TABLE ONLY pramen.batch_keys
    ADD CONSTRAINT batch_keys_batch_fkey FOREIGN KEY (batch) REFERENCES pramen.batches(id) ON DELETE CASCADE;
